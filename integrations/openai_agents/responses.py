"""The record of a response, which is the SDK's `ModelResponse`, or for a stream the `Response` at its end.

A run that was streamed can be resumed without streaming, and the other way round, so each can be made of the other.
"""

from collections.abc import Iterator
from typing import Any

from agents import ModelResponse, ModelSettings, Usage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses as events
from openai.types.responses import Response, ResponseOutputMessage, ResponseOutputText, ResponseUsage

from turnlog.conversations import read_response
from turnlog.integrations.openai_agents.billing import Bill
from turnlog.integrations.plain import as_plain
from turnlog.replay.responses import Captured, original_of
from turnlog.schemas.meanings.run_events import Model

_COUNTS = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")


def captured(response: ModelResponse | Response, asked: Model, settings: ModelSettings, bills: list[Bill]) -> Captured:
    """Return what the log keeps of a response. `bills` are those of the requests that were sent for it."""
    whole = _as_response(response, asked["modelId"])
    data = as_plain(whole.model_dump(exclude_none=True, warnings=False))
    # A model of the user's own may make one response of several, and then only it knows their usage.
    if len(bills) == 1:
        data |= bills[0]
    data.setdefault("service_tier", (settings.extra_args or {}).get("service_tier"))
    # The items of a chat completion have its id.
    ids = [whole.id, *(item.get("provider_data", {}).get("response_id") for item in data["output"])]
    response_id = next((each for each in ids if each and each != FAKE_RESPONSES_ID), None)
    answered = asked.copy()
    answered["modelId"] = data.get("model") or asked["modelId"]
    return Captured(
        dict(read_response(data | {"object": "response"}) or {}), original_of(response), response_id, answered
    )


def as_model_response(response: ModelResponse | Response) -> ModelResponse:
    """Return a recorded response as `get_response` gives it."""
    if isinstance(response, ModelResponse):
        return response
    counts = _counts_of(response.usage) if response.usage else {}
    return ModelResponse(output=list(response.output), usage=Usage(requests=1, **counts), response_id=response.id)


def events_of(recorded: ModelResponse | Response, model_id: str) -> Iterator[Any]:
    """Yield a stream that gives a recorded response, with each text in one piece."""
    for number, (event_class, fields) in enumerate(_events_of(_as_response(recorded, model_id))):
        yield event_class.model_construct(sequence_number=number, **fields)


def _events_of(response: Response) -> Iterator[tuple[Any, dict[str, Any]]]:
    begun = response.model_copy(update={"output": [], "usage": None, "status": "in_progress"})
    yield events.ResponseCreatedEvent, {"type": "response.created", "response": begun}
    for position, item in enumerate(response.output):
        place = {"output_index": position}
        yield events.ResponseOutputItemAddedEvent, {"type": "response.output_item.added", "item": item} | place
        for index, part in enumerate(item.content if isinstance(item, ResponseOutputMessage) else ()):
            if isinstance(part, ResponseOutputText):
                text: dict[str, Any] = {"item_id": item.id, "content_index": index, "delta": part.text, "logprobs": []}
                yield events.ResponseTextDeltaEvent, {"type": "response.output_text.delta"} | text | place
        yield events.ResponseOutputItemDoneEvent, {"type": "response.output_item.done", "item": item} | place
    yield events.ResponseCompletedEvent, {"type": "response.completed", "response": response}


def _as_response(response: ModelResponse | Response, model_id: str) -> Response:
    if isinstance(response, Response):
        return response
    blank = Response.model_construct(id=response.response_id or FAKE_RESPONSES_ID, model=model_id, status="completed")
    usage = ResponseUsage.model_construct(**_counts_of(response.usage))
    return blank.model_copy(update={"output": response.output, "usage": usage})


def _counts_of(usage: Usage | ResponseUsage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in _COUNTS}
