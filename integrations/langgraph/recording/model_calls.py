"""The rows of a model call, from which the chat gets its streamed text and its cost."""

import time
from collections.abc import Mapping
from typing import Any

from langchain_core.outputs import ChatGeneration, LLMResult
from langgraph.constants import TAG_NOSTREAM

from turnlog.conversations.usage import response_id_of, usage_of_response
from turnlog.conversations.usage.responses import model_of_response
from turnlog.integrations.chat import Chat
from turnlog.integrations.langgraph.recording.failures import note_failed_call
from turnlog.integrations.langgraph.recording.transcript import Transcript
from turnlog.integrations.plain import as_plain
from turnlog.projections.cost.counting import PROCESS_ENDED
from turnlog.replay.record.failures import describe
from turnlog.schemas import Row
from turnlog.schemas.ids import new_id
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED

_DELTA = "content.delta"
_TRUNCATED = "stream.truncated"
_CUT_OFF = {"message": "the process ended during the call", "causeCode": PROCESS_ENDED}


class ModelCall:
    """One call of a model. Making it writes the call's start; `metadata` and `tags` are those of its callbacks.

    The rows have no text but the streamed one, since an answer is stored when it enters the state.
    """

    def __init__(
        self, chat: Chat, transcript: Transcript, step_path: str | None, metadata: Mapping[str, Any], tags: list[str]
    ) -> None:
        self._chat = chat
        self._transcript = transcript
        self._fields = {"callId": new_id(), "stepPath": step_path}
        self._provider = metadata.get("ls_provider")
        self._requested_model = metadata.get("ls_model_name")
        self._may_stream = TAG_NOSTREAM not in tags
        self._stream_source: str | None = None
        self._offered_id: str | None = None
        self._message_id: str | None = None
        """The id of the message in the chat, once text has been streamed."""
        self._has_begun_to_answer = False
        self._started = time.perf_counter()
        request = {"model": self._requested_model, "provider": self._provider}
        chat.write(MODEL_CALLED, self._fields | {"request": request})

    def add_text(self, text: str, message_id: str | None, source: str) -> None:
        """Write a piece of the answer. LangChain may report a stream in two ways, so only the first `source` counts."""
        self._has_begun_to_answer = True
        self._offered_id = self._offered_id or message_id
        if not text or not self._may_stream or self._stream_source not in (None, source):
            return
        self._stream_source = source
        self._message_id = self._message_id or self._offered_id or self._fields["callId"]
        self._chat.write(_DELTA, {"messageId": self._message_id, "delta": text})

    def end(self, result: LLMResult) -> None:
        """Write the call's usage."""
        first = next((each for choices in result.generations for each in choices), None)
        response = {"llm_output": as_plain(result.llm_output)}
        usage = None
        if isinstance(first, ChatGeneration):
            counts = getattr(first.message, "usage_metadata", None) or {}
            metadata = as_plain(first.message.response_metadata)
            response |= {"id": first.message.id, "usage_metadata": counts, "response_metadata": metadata}
            if counts.get("total_cost") == 0:  # LangChain marks an answer from its cache in this way
                usage = {"inputTokens": 0, "outputTokens": 0}
        payload = self._fields | {
            "model": self._model(model_of_response(response)),
            "response": {"usage": usage or usage_of_response(response)},
            "responseId": None if usage else response_id_of(response),
            "messageId": self._message_id,
        }
        if self._message_id and first:
            self._transcript.note_stream(self._message_id, str(first.text))
        self._chat.write(MODEL_RESPONDED, payload, duration_ms=1000 * (time.perf_counter() - self._started))

    def fail(self, error: BaseException) -> None:
        """Write the call's failure. One that was cancelled or had begun to answer may have been billed."""
        description = describe(error)
        if self._message_id:
            self._chat.write(_TRUNCATED, {"messageId": self._message_id, "reason": description["causeCode"]})
        may_be_billed = self._has_begun_to_answer or not isinstance(error, Exception)
        outcome = {"error": description, "mayBeBilled": may_be_billed, "model": self._model()}
        self._chat.write(MODEL_FAILED, self._fields | outcome)
        note_failed_call(error, self._chat.id, self._fields["callId"])

    def _model(self, answering_model: str = "") -> dict[str, Any]:
        model = {"provider": self._provider, "modelId": answering_model or self._requested_model}
        if model["modelId"] != self._requested_model:
            model["requestedModelId"] = self._requested_model
        return model


def end_cut_off_calls(chat: Chat, after: int) -> None:
    """End the calls since the row `after` that a dead process left open, so that reports show them as unpriced."""
    open_calls: dict[str, Row] = {}
    for row in chat.log.iterate(chat.id, after, types=(MODEL_CALLED, MODEL_RESPONDED, MODEL_FAILED)):
        call_id = str(row.payload.get("callId"))
        if row.event_type == MODEL_CALLED:
            open_calls[call_id] = row
        else:
            open_calls.pop(call_id, None)
    if not open_calls:
        return
    _end_cut_off_streams(chat, after=min(row.sequence_number for row in open_calls.values()))
    for call_id, row in open_calls.items():
        request = row.payload.get("request") or {}
        payload = {
            "callId": call_id,
            "stepPath": row.payload.get("stepPath"),
            "error": _CUT_OFF,
            "mayBeBilled": True,
            "model": {"provider": request.get("provider"), "modelId": request.get("model")},
        }
        chat.write(MODEL_FAILED, payload, idempotency_key=f"cut off {row.id}")


def _end_cut_off_streams(chat: Chat, after: int) -> None:
    is_open: dict[str, bool] = {}
    for row in chat.log.iterate(chat.id, after, types=(_DELTA, _TRUNCATED, MODEL_RESPONDED)):
        if message_id := row.payload.get("messageId"):
            is_open[message_id] = row.event_type == _DELTA
    for message_id in filter(is_open.get, is_open):
        chat.write(_TRUNCATED, {"messageId": message_id, "reason": _CUT_OFF["causeCode"]})
