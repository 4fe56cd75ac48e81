"""The scripted model: a perfect reader with no memory.

Its reply is a function of the request alone. It never sees a task or an answer, so it solves a
task only if the arm keeps the facts in view, or lets it search for them.
"""

from __future__ import annotations

import re

from ctxfold.bench.generated.long import BRIEFING, WORK
from ctxfold.bench.generated.short import OBSERVE
from ctxfold.bench.generated.task import LAST_PAGE, NO_PAGES
from ctxfold.bench.work import clerk
from ctxfold.engine.prompts import SUMMARY_REQUEST
from ctxfold.scripted import Reply, Request, ToolCall

UNKNOWN = "UNKNOWN"
_NAME = r"[a-z]{6}\b"
_CODE = r"(?:[A-Z2-9]{20}|[A-Z2-9]{8})\b"
_WORTH_KEEPING = re.compile(
    r'FACT (?!matter).*|only the JSON \{"\w+"|Received [TC]-\w+|' + clerk.WORTH_KEEPING
)
_ASK = re.compile(rf"(?:ticket|change) ([TC]-\w+) (?:has kind|renames \w+ to) ({_NAME}): submit")
_SUMMARY_REQUESTS = (
    SUMMARY_REQUEST.partition("{")[0],
    "create a detailed summary",  # Inspect
    "Context Extraction Assistant",  # LangChain
    "acting as a compaction engine",  # dsh
)
_REF = re.compile(r"\bm\d{4,}\b")


class _Missing(Exception):
    """What is needed is not in view. The argument is the text to search for."""


def respond(request: Request) -> Reply:
    if any(words in request.turns[-1].text for words in _SUMMARY_REQUESTS):
        lines = dict.fromkeys(match[0] for match in _WORTH_KEEPING.finditer(request.text))
        return Reply("\n".join(["Lines to keep:", *lines]))
    if "close_ticket" in request.tool_names:
        return clerk.Clerk(request).reply()
    return _Reader(request).reply()


class _Reader:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._text = request.text

    def reply(self) -> Reply:
        if "observe" not in self._request.tool_names:
            return Reply("The scripted model can only do the generated tasks.")
        prompt, since_prompt = self._latest_prompt()
        if prompt.startswith("Question"):
            try:
                return Reply(self._answer(prompt))
            except _Missing as missing:
                return self._look_up(str(missing)) or Reply(UNKNOWN)
        if submission := self._submission():
            return submission
        if LAST_PAGE not in since_prompt and NO_PAGES not in since_prompt:
            return self._call("observe")
        if not prompt:  # A cut may have taken a question with it.
            return self._look_up("Question:") or Reply("READY")
        return Reply("DONE" if prompt == WORK else "READY")

    def _latest_prompt(self) -> tuple[str, str]:
        """Return what the user last asked for, if it is in view, and all the text since."""
        if question := re.search(r"Question: What .*", self._text):
            return question[0], ""
        turns = self._request.turns
        for position in reversed(range(len(turns))):
            for prompt in (OBSERVE, BRIEFING, WORK):
                if prompt in turns[position].text:
                    return prompt, "\n".join(turn.all_text for turn in turns[position + 1 :])
        return "", self._text

    def _submission(self) -> Reply | None:
        for item, name in _ASK.findall(self._text):
            if f"Received {item}" not in self._text:
                try:
                    value = self._find(f"desk for kind {name} is") if item[0] == "T" else name
                except _Missing as missing:
                    if search := self._look_up(str(missing)):
                        return search
                    value = UNKNOWN
                return self._call("submit", item=item, value=value)
        return None

    def _answer(self, question: str) -> str:
        if alias := re.search(r"alias (\w+)", question):
            route = self._find(f"route of alias {alias[1]} is", _NAME)
            return self._find(f"id of route {route} is")
        if service := re.search(r"now called (\w+)", question):
            return self._key_of(service[1])
        if "stages" in question:
            return ",".join(self._find(f"id of stage {stage} is") for stage in range(1, 6))
        if "latest revision" in question:
            return self._find("token at revision 2 is")
        if "access code" in question:
            key = self._find("only the JSON {", r"[a-z]{6}(?=\")", gap=r'\\?"')
            return f'{{"{key}": "{self._find("the access code is")}"}}'
        return self._find(question.removeprefix("Question: What is ").rstrip("?") + " is")

    def _key_of(self, service: str) -> str:
        if rename := re.search(rf"renames ({_NAME}) to {service}", self._text):
            return self._key_of(rename[1])
        try:
            return self._find(f"key of service {service} is")
        except _Missing:
            raise _Missing(service) from None

    def _find(self, lead: str, value: str = _CODE, gap: str = " ") -> str:
        if match := re.search(f"{re.escape(lead)}{gap}({value})", self._text):
            return match[1]
        raise _Missing(lead)

    def _look_up(self, query: str) -> Reply | None:
        """Search the hidden history, then read the first hit. Return None once both were tried."""
        if "search_history" not in self._request.tool_names:
            return None
        calls = self._request.calls
        search = next((call for call in calls if call.arguments == {"query": query}), None)
        if search is None:
            return self._call("search_history", query=query)
        hits = "".join(result.text for result in self._request.results if result.id == search.id)
        ref = _REF.search(hits)
        if ref and not any(call.arguments == {"ref": ref[0]} for call in calls):
            return self._call("recall", ref=ref[0])
        return None

    def _call(self, tool: str, **arguments: str) -> Reply:
        call_id = f"call_{self._request.digest[:12]}"
        return Reply(calls=[ToolCall(tool, arguments, call_id)])
