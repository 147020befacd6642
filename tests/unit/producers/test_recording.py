import asyncio

import pytest

from turnlog.producers import record_async_stream, record_stream, record_tool_call, resolve_interrupt
from turnlog.projections import hydrate_from_events
from turnlog.schemas import InvalidEventError, Row


class RowWriter:
    def __init__(self):
        self.rows = []

    def write(self, event_type, payload, **fields):
        self.rows.append(Row.of(event_type, payload, len(self.rows) + 1, **fields))


@pytest.fixture
def writer():
    return RowWriter()


def message(writer):
    [only] = hydrate_from_events(writer.rows).messages
    return only["content"], only["status"], only["reason"]


def test_a_stream_passes_through_and_is_recorded(writer):
    chunks = [{"t": "a"}, {"t": None}, {"t": "b"}]
    assert list(record_stream(writer, chunks, chat_id="c", text=lambda chunk: chunk["t"])) == chunks
    assert [row.event_type for row in writer.rows] == ["content.delta", "content.delta", "message.assistant"]
    assert message(writer) == ("ab", "complete", None)


def test_a_stream_that_its_reader_leaves_is_truncated(writer):
    for _ in record_stream(writer, "abc", chat_id="c"):
        break
    assert message(writer) == ("a", "truncated", "cancelled")


def test_an_async_stream_that_breaks_is_truncated(writer):
    async def tokens():
        yield "a"
        raise ConnectionError("reset")

    async def read():
        return [token async for token in record_async_stream(writer, tokens(), chat_id="c")]

    with pytest.raises(ConnectionError):
        asyncio.run(read())
    assert message(writer) == ("a", "truncated", "ConnectionError: reset")


def test_tool_calls_end_or_fail_with_a_duration(writer):
    with record_tool_call(writer, "add", {"a": 1}, chat_id="c") as call:
        call.result = 2
    with pytest.raises(KeyError), record_tool_call(writer, "get", chat_id="c"):
        raise KeyError("k")
    good, bad = hydrate_from_events(writer.rows).tool_calls
    assert (good["status"], good["args"], good["result"]) == ("completed", {"a": 1}, 2)
    assert (bad["status"], bad["error"]["type"]) == ("failed", "KeyError")
    assert min(good["durationMs"], bad["durationMs"]) > 0


def test_each_decision_writes_a_terminal_row(writer):
    for decision in ("approve", "deny", "edit", "timeout"):
        resolve_interrupt(writer, decision, decision, edit={"usd": 5} if decision == "edit" else None, chat_id="c")
    resolve_interrupt(writer, "deny", "approve", chat_id="c")
    assert [each["decision"] for each in hydrate_from_events(writer.rows).interrupts] == [
        "approve",
        "deny",
        "edit",
        "timeout",
    ]
    with pytest.raises(InvalidEventError, match="one of"):
        resolve_interrupt(writer, "i", "maybe", chat_id="c")
