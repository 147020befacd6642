"""A made-up shop's last few days, on which the demo's questions across chats have answers. It calls no model."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from turnlog.producers import EventLogWriter, record_score
from turnlog.readers import EventLog
from turnlog.schemas.labels import LABELLED
from turnlog.schemas.meanings.run_events import MODEL_FAILED, MODEL_RESPONDED

_MODEL_MS = 900
_MINUTES_PER_DAY = 24 * 60


class _Feature(NamedTuple):
    """What a customer may ask about. The texts have a place for the order's number."""

    question: str
    tool: str
    usual_ms: int
    answer: str
    model: str
    input_tokens: int


_FEATURES = {
    "tracking": _Feature("Where is order {}?", "find_order", 80, "Order {} arrives tomorrow.", "gpt-4o-mini", 1500),
    "refunds": _Feature("Please refund order {}.", "issue_refund", 400, "I have refunded order {}.", "gpt-4o", 9000),
    "advice": _Feature(
        "What goes well with order {}?", "search_catalog", 2600, "Try the grinder with order {}.", "gpt-4o-mini", 6000
    ),
}


class _Visit(NamedTuple):
    """One chat, in which a customer asks one question."""

    minutes_ago: int
    user: str
    feature: str
    order: int
    is_helpful: bool | None = None
    comment: str | None = None
    tool_error: str | None = None
    model_error: str | None = None


_VISITS = (
    _Visit(5800, "ann", "tracking", 1042, True),
    _Visit(5790, "ann", "advice", 1042),
    _Visit(4400, "ben", "tracking", 2210, True),
    _Visit(4300, "cho", "refunds", 3307, True, "Quick, thank you"),
    _Visit(2900, "dev", "advice", 4120, False, "I have that grinder already"),
    _Visit(2890, "dev", "tracking", 4120),
    _Visit(1500, "cho", "refunds", 3311, tool_error="the payment service timed out"),
    _Visit(1490, "cho", "refunds", 3311, True),
    _Visit(1300, "ben", "advice", 2210, True),
    _Visit(40, "ann", "refunds", 1042, False, "Still no refund", tool_error="the card has expired"),
    _Visit(20, "ben", "tracking", 2215, model_error="429: the rate limit is reached"),
    _Visit(10, "dev", "tracking", 4133, True),
)


def write_history(writer: EventLogWriter, log: EventLog, timeout_s: float) -> None:
    """Write each of the shop's chats that the log does not have, and wait until they are stored."""
    now = datetime.now(UTC)
    last_event_ids = {}
    for number, visit in enumerate(_VISITS, start=1):
        chat_id = f"demo-shop-{number}"
        if not log.last_sequence_number(chat_id):
            chat = _Chat(writer, chat_id, visit, now - timedelta(minutes=visit.minutes_ago))
            last_event_ids[chat_id] = chat.write_all()
    for chat_id, event_id in last_event_ids.items():
        log.wait_for(chat_id, event_id, timeout_s)


class _Chat:
    """Writes one visit, with a clock of its own."""

    def __init__(self, writer: EventLogWriter, chat_id: str, visit: _Visit, start: datetime) -> None:
        self._writer = writer
        self._chat_id = chat_id
        self._visit = visit
        self._feature = _FEATURES[visit.feature]
        self._now = start
        self._last_event_id = ""

    def write_all(self) -> str:
        """Write the chat, and return the id of its last event."""
        visit = self._visit
        # `Writer.label` would date the chat today.
        labels = {"userId": visit.user, "tags": {"feature": visit.feature}}
        self._write(LABELLED, labels, session_id=f"{visit.user}-{visit.minutes_ago // _MINUTES_PER_DAY}")
        question = self._feature.question.format(visit.order)
        self._write("message.user", {"messageId": "question", "content": question}, actor_type="user")
        self._call_the_tool()
        self._answer()
        if visit.is_helpful is not None:
            self._give_feedback(visit.is_helpful)
        return self._last_event_id

    def _call_the_tool(self) -> None:
        tool = {"toolName": self._feature.tool}
        order = self._visit.order
        self._write("tool.started", tool | {"args": {"order": order}}, tool_call_id="call-1")
        took_ms = self._feature.usual_ms * (1 + order % 7 / 10)
        if error := self._visit.tool_error:
            self._write("tool.failed", tool | {"error": error}, took_ms, tool_call_id="call-1")
        else:
            self._write("tool.completed", tool | {"result": {"order": order}}, took_ms, tool_call_id="call-1")

    def _answer(self) -> None:
        call = {"callId": "answer", "model": {"provider": "openai", "modelId": self._feature.model}}
        if error := self._visit.model_error:
            self._write(MODEL_FAILED, call | {"error": {"message": error}}, _MODEL_MS)
            return
        usage = {"inputTokens": self._feature.input_tokens, "outputTokens": 60}
        self._write(MODEL_RESPONDED, call | {"response": {"usage": usage}}, _MODEL_MS)
        answer = "Sorry, that did not work for order {}." if self._visit.tool_error else self._feature.answer
        self._write("message.assistant", {"messageId": "reply", "content": answer.format(self._visit.order)})

    def _give_feedback(self, is_helpful: bool) -> None:
        self._last_event_id = record_score(
            self._writer,
            "helpful",
            is_helpful,
            chat_id=self._chat_id,
            message_id="reply",
            comment=self._visit.comment,
            by=self._visit.user,
            created_at=self._now,
        )

    def _write(self, event_type: str, payload: object, took_ms: float | None = None, **columns: Any) -> None:
        self._now += timedelta(milliseconds=took_ms or 1)
        self._last_event_id = self._writer.write(
            event_type, payload, chat_id=self._chat_id, created_at=self._now, duration_ms=took_ms, **columns
        )
