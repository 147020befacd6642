"""A run from its start, or from where it was left, to its end."""

from typing import Any

from turnlog.replay.effects import Call, Logic
from turnlog.replay.errors import CapabilityDriftError, RunFailedError, RunLogError, describe
from turnlog.replay.frame import Body, Frame
from turnlog.replay.journal import Journal, as_recorded, digest
from turnlog.schemas.ids import new_id


def execute(journal: Journal, agent: Body, *, retry: bool) -> Logic[Any]:
    yield from _start_or_catch_up(journal, retry)
    history = journal.history
    if history.status == "completed":
        return history.ending.get("output")
    if history.status == "failed":
        yield from journal.commit("RunRetried", {})
        yield from journal.read()
    try:
        output = as_recorded((yield Call(lambda: agent(Frame(journal)))))
    except RunLogError:
        raise
    except Exception as error:
        yield from journal.commit("RunFailed", {"error": describe(error)})
        raise RunFailedError(f"the run {journal.run_id!r}", describe(error)) from error
    yield from journal.commit("RunCompleted", {"output": output})
    return output


def _start_or_catch_up(journal: Journal, retry: bool) -> Logic[None]:
    """Rows of an earlier process may still be on their way to Postgres. An event of ours arrives after them."""
    yield from journal.read()
    if journal.history.status is None:
        mark = new_id()
        started = journal.origin_fields() | journal.manifest_fields()
        row = yield from journal.commit("RunStarted", started, id="run-started", request_id=mark)
        if row.request_id == mark:
            return
        yield from journal.read()
    _check_resumable(journal, retry)
    if journal.history.status != "completed":
        yield from journal.commit("RunResumed", {})
        yield from journal.read()
        _check_resumable(journal, retry)


def _check_resumable(journal: Journal, retry: bool) -> None:
    history = journal.history
    if history.manifest is not None and digest(history.manifest) != digest(journal.manifest):
        raise CapabilityDriftError(journal.run_id, history.manifest, journal.manifest)
    if history.status == "failed" and not retry:
        raise RunFailedError(
            f"the run {journal.run_id!r}, which retry=True would take up again,", history.ending.get("error", {})
        )
