import socket

import pytest

from turnlog.producers import EventLogWriter
from turnlog.producers.delivery import queue as delivery
from turnlog.runtime import Settings
from turnlog.schemas import InvalidEventError, TurnlogError


@pytest.fixture
def failures():
    return []


@pytest.fixture
def writer(failures, tmp_path):
    with socket.socket() as refuses_connections:
        refuses_connections.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refuses_connections.getsockname()[1]}"
        writer = EventLogWriter(
            settings=Settings(bootstrap_servers=address, home=tmp_path, spool_max_bytes=0), on_error=failures.append
        )
        yield writer
        writer.close(timeout=0)


def test_flush_and_close_name_what_was_not_delivered(writer, failures):
    ids = [writer.write("note", chat_id="c") for _ in range(3)]
    result = writer.flush(timeout=1)
    assert (bool(result), result.delivered, result.pending, failures) == (False, 0, ids, [])
    assert "refused" in result.problem
    writer.close(timeout=0)
    assert [(error.code, error.event_id) for error in failures] == [(4001, each) for each in ids]
    with pytest.raises(TurnlogError, match="closed"):
        writer.write("note")


def test_a_full_queue_reports_each_event_that_it_refuses(writer, failures, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_QUEUED_BYTES", 1)
    first, second = writer.write("note"), writer.write("note")
    result = writer.flush(timeout=0)
    assert (result.pending, [error.event_id for error in result.failed]) == ([first], [second])
    assert failures == result.failed


def test_a_bad_event_is_refused_at_the_call(writer):
    with pytest.raises(InvalidEventError, match="must be an object"):
        writer.write("note", [1])
    assert writer.flush(timeout=0)


def test_a_flush_that_a_close_cuts_short_does_not_look_successful(writer):
    writer.write("note")
    delivery_of_writer = writer._delivery
    assert not writer.close(timeout=0)
    assert not delivery_of_writer.flush(None)
