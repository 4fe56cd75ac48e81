"""Media are sized by what they show, sent when they are new, and given back by `recall`."""

import base64
import io
import struct
import wave

import pytest
from pypdf import PdfWriter
from support.dialects import ALL_DIALECTS, PIXEL
from support.judged import JudgedRun, as_json
from support.shapes import PNG, typed, user

from ctxfold import Context, Profile
from ctxfold.formats import FORMATS


def png(width, height):
    return PNG[:16] + struct.pack(">II", width, height) + PNG[24:] + bytes(300_000)


def pdf(pages, padding=0):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    writer.add_attachment("scan", bytes(padding))
    writer.write(file)
    return file.getvalue()


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as recording:
        recording.setparams((1, 1, 8_000, 0, "NONE", ""))
        recording.writeframes(bytes(8_000 * seconds))
    return file.getvalue()


def mp4(seconds):
    def box(name, content):
        return struct.pack(">I", len(content) + 8) + name + content

    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1_000, 1_000 * seconds) + bytes(80))
    return box(b"ftyp", b"isom" + bytes(12)) + box(b"moov", header) + box(b"mdat", bytes(900_000))


def holders(file, media_type):
    """Return a message with this file in each way that a format may hold one."""
    data, kind = base64.b64encode(file).decode(), media_type.partition("/")[0]
    url, kind = f"data:{media_type};base64,{data}", kind.replace("application", "document")
    return [
        ("anthropic", user(typed("document", source={"media_type": media_type, "data": data}))),
        ("openai", user(typed("file", file={"file_data": url}))),
        ("responses", user(typed("input_file", file_data=url))),
        ("langchain", user(typed("file", base64=data, mime_type=media_type))),
        ("bedrock", user({kind: {"source": {"bytes": file}}})),
        ("gemini", {"parts": [{"inlineData": {"mimeType": media_type, "data": file}}]}),
    ]


@pytest.mark.parametrize(
    ("file", "media_type", "tokens", "on_gemini"),
    [
        (png(750, 600), "image/png", 600, 1_120),
        (png(4_000, 3_000), "image/png", 1_600, 1_120),
        (b"not an image", "image/png", 1_600, 1_120),
        (pdf(1, 3_000_000), "application/pdf", 2_300, 560),
        (pdf(30), "application/pdf", 69_000, 16_800),
        (b"%PDF-1.7 cut off", "application/pdf", 2_300, 560),
        (wav(10), "audio/wav", 320, 320),
        (mp4(20), "video/mp4", 6_000, 6_000),
    ],
    ids=["image", "large", "bad image", "scan", "report", "bad pdf", "audio", "video"],
)
def test_size_follows_pixels_pages_or_seconds(file, media_type, tokens, on_gemini):
    for format, message in holders(file, media_type):
        (item,) = FORMATS[format].read(message)
        (media,) = item.media
        assert media.tokens == (on_gemini if format == "gemini" else tokens), format
        assert media.bytes == len(base64.b64encode(file))
        assert item.tokens < media.tokens + 10


def test_a_text_file_is_counted_and_searched_as_text():
    for format, message in holders("价格: 12\n".encode() * 100, "text/csv")[:4]:
        (item,) = FORMATS[format].read(message)
        assert (item.enclosed, item.text, item.media) == ("价格: 12\n" * 100, "", ())


def test_what_the_user_has_just_sent_goes_until_the_provider_refuses_it():
    message = holders(pdf(120), "application/pdf")[0][1]
    message["content"].append(typed("text", text="Summarise it."))
    with Context(":memory:", session="s", model=Profile(window=200_000), format="anthropic") as c:
        assert c.prepare([message]).messages == [message]
        smaller = c.recover({"error": {"message": "prompt is too long: 250000 tokens > 200000"}})
    assert "Summarise it." in as_json(smaller.messages)
    assert "base64" not in as_json(smaller.messages) and smaller.tokens < 1_000


@pytest.mark.parametrize("format", ALL_DIALECTS)
def test_recall_shows_a_hidden_image_again(format):
    run = JudgedRun(format, types=format != "openai")  # whose own results cannot hold an image
    dialect = run.dialect
    run.send(*dialect.reply("", [("a", "look", {})]), *dialect.results([("a", "Saved.")], True))
    assert "still above" in run.context.run_tool("recall", {"ref": "m0003"})
    assert PIXEL not in as_json(run.fold())
    before = run.request.tokens

    sent = run.call("recall", ref="m0003")

    assert PIXEL in as_json(sent[-1])
    assert PIXEL not in as_json(run.history[-1])
    assert run.request.tokens > before + 250
    assert run.work(1)[: len(sent)] == sent
    assert PIXEL not in as_json(run.fold())


def test_a_document_recalled_twice_on_bedrock_gets_a_name_each_time():
    run = JudgedRun("bedrock")
    reply, result = run.step()
    document = {"format": "pdf", "name": "plan", "source": {"bytes": pdf(1)}}
    result["content"][0]["toolResult"]["content"].append({"document": document})
    run.send(reply, result)
    run.fold()

    run.call("recall", ref="m0003")

    assert as_json(run.call("recall", ref="m0003")).count('"document"') == 2
