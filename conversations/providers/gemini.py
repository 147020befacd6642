"""This module reads Gemini's `generateContent`, in the camel case of its API or the snake case of its SDK."""

import re
from typing import Any

from turnlog.conversations.fields import Json, find, objects_at, text_at
from turnlog.conversations.reader import DraftCall, Reader
from turnlog.conversations.usage import sum_usage, usage_of_response
from turnlog.conversations.usage.spellings import GEMINI_FIELDS
from turnlog.schemas.meanings.run_events import Usage

_COUNTS = ("usageMetadata", "usage_metadata")
_PARTIAL_VALUES = ("stringValue", "string_value", "numberValue", "number_value", "boolValue", "bool_value")
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[['"](.*?)['"]\]|\[(\d{1,9})\]""")


class GeminiReader(Reader):
    """This reader takes a response or its chunks, which have the same shape."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier_usage: Usage | None = None
        self._has_finished = False
        self._open_call: DraftCall | None = None

    @staticmethod
    def recognizes(data: Json) -> bool:
        """Tell whether the value has candidates, Gemini's token counts, or the reason why its prompt was blocked."""
        if any(find(each, "content.parts", "finishReason", "finish_reason") for each in objects_at(data, "candidates")):
            return True
        if find(find(data, *_COUNTS), *GEMINI_FIELDS) is not None:
            return True
        return find(data, "promptFeedback", "prompt_feedback") is not None

    def add(self, data: Json) -> None:
        """Take the usage and the first candidate."""
        response_id = text_at(data, "responseId", "response_id") or self.response_id
        if self._has_finished and response_id != self.response_id:
            self._start_another_response()
        self.response_id = response_id
        self.last_usage = usage_of_response(data) or self.last_usage

        first = next((each for each in objects_at(data, "candidates") if not each.get("index")), None)
        self._has_finished |= find(first, "finishReason", "finish_reason") is not None
        for part in objects_at(first, "content.parts"):
            if not part.get("thought"):
                self.pieces.append(text_at(part, "text"))
            function_call = find(part, "functionCall", "function_call")
            if function_call is not None:
                self._add_call(function_call)

    def usage(self) -> Usage | None:
        """Return the sum of each response's last usage. A stream has several when the SDK calls functions itself."""
        return sum_usage([self._earlier_usage, self.last_usage])

    def _start_another_response(self) -> None:
        # A new id alone does not show this: when the SDK continues an unfinished response, it adds up the counts.
        self._earlier_usage = self.usage()
        self.last_usage = None
        self._has_finished = False

    def _add_call(self, part: object) -> None:
        call = self._open_call
        if call is None:
            call = self.start_call(name=text_at(part, "name"), call_id=text_at(part, "id"))
        call.add_arguments(find(part, "args"))
        for partial in objects_at(part, "partialArgs", "partial_args"):
            steps = _path_steps(text_at(partial, "jsonPath", "json_path"))
            call.value = _merged(call.value, steps, find(partial, *_PARTIAL_VALUES))
        self._open_call = call if find(part, "willContinue", "will_continue") else None


def _path_steps(json_path: str) -> list[str | int]:
    return [int(index) if index else name + quoted for name, quoted, index in _PATH_STEP.findall(json_path)]


def _merged(held: Any, steps: list[str | int], value: Any) -> Any:
    """Return a copy of `held` with the value at the path. A string is added to the string that is there."""
    if not steps:
        return held + value if isinstance(held, str) and isinstance(value, str) else value
    step, *rest = steps
    if isinstance(step, str):
        members = held if isinstance(held, dict) else {}
        return members | {step: _merged(members.get(step), rest, value)}
    items = list(held) if isinstance(held, list) else []
    if step < len(items):
        items[step] = _merged(items[step], rest, value)
    else:
        items.append(_merged(None, rest, value))
    return items
