"""What the scripted model does in these tests. It shows protocol, never quality."""

from ctxfold.scripted import Reply, ToolCall

SUMMARY = "Handoff: the pages so far are read."
PLACEHOLDER = r"\[ctxfold.*\bm\d+.*"


def asks_for_summary(request):
    return "replaced by your summary" in request.last_text


def read(*pages, text=""):
    calls = [ToolCall("read", {"page": page}) for page in pages]
    return Reply(text=text, thinking=f"I need {pages[0]}.", calls=calls)


def call(name, /, **arguments):
    return Reply(thinking=f"Time for {name}.", calls=[ToolCall(name, arguments)])


def answer(text):
    return Reply(text=text, thinking="That is all.")


def reading(count, start=0):
    """Steps that read pages and remark on them, every fourth with two calls."""
    for step in range(start, start + count):
        pages = [f"p{step}", f"p{step}b"] if step % 4 == 3 else [f"p{step}"]
        yield read(*pages, text=f"Step {step}: " + "the figures still add up, so I go on. " * 8)


class Plan:
    """Gives its replies in order. One that is a function is called with the request."""

    def __init__(self, *replies):
        self.replies = list(replies)

    def __call__(self, request):
        if asks_for_summary(request):
            return answer(SUMMARY)
        reply = self.replies.pop(0)
        return reply(request) if callable(reply) else reply


def repeat_result(request):
    return answer(request.results[-1].text)
