"""Copying the beginning of a run into a new one."""

from turnlog.replay.errors import RunLogError
from turnlog.replay.record.journal import Journal, manifest_fields
from turnlog.schemas import Row
from turnlog.schemas.labels import LABELLED
from turnlog.schemas.meanings.ownership import RUN_HEARTBEAT, RUN_RELEASED, RUN_SUSPENDED
from turnlog.schemas.records.event import ATTRIBUTES
from turnlog.schemas.times import to_datetime

_COPIED_COLUMNS = (*(name for name in ATTRIBUTES if name not in ("delivery_id", "offloaded")), "severity", "actor_type")
# The fork has not ended, and has no owner.
_LEFT_OUT = ("RunCompleted", "RunFailed", RUN_HEARTBEAT, RUN_RELEASED, RUN_SUSPENDED)


def fork(journal: Journal, origin_id: str, at: int, *, has_own_manifest: bool) -> None:
    """Copy the origin's rows 1 to `at` into the journal's run, and return once they are stored."""
    log = journal.log
    if at < 1 or not any(log.iterate(origin_id, at - 1, until=at)):
        raise RunLogError(f"the run {origin_id!r} has no row {at}")
    origin = {"runId": origin_id, "sequenceNumber": at}
    _refuse_other_run(journal, origin)
    for row in log.iterate(origin_id, until=at):
        if row.event_type not in _LEFT_OUT:
            _inherit(journal, log.resolve(row))
    # The fork serves the same user, even if the origin was labelled only later.
    for row in log.iterate(origin_id, at, types=LABELLED):
        _inherit(journal, log.resolve(row))
    payload = {"forkedFrom": origin}
    if has_own_manifest:
        payload |= manifest_fields(journal.manifest)
    journal.wait_for(journal.write("RunForked", payload, id="run-forked"))


def _refuse_other_run(journal: Journal, origin: dict[str, object]) -> None:
    """The same fork may have been made before, wholly or in part."""
    first = next(journal.log.iterate(journal.run_id), None)
    if first is None:
        return
    is_inherited = first.payload.get("inheritedFrom", {}).get("runId") == origin["runId"]
    origins = [row.payload["forkedFrom"] for row in journal.log.iterate(journal.run_id, types="RunForked")]
    if not is_inherited or origins not in ([], [origin]):
        raise RunLogError(f"the run {journal.run_id!r} exists already")


def _inherit(journal: Journal, row: Row) -> None:
    # A fork has one RunForked, its own. An earlier one still says that failures were forgiven.
    event_type = "RunRetried" if row.event_type == "RunForked" else row.event_type
    journal.write(
        event_type,
        row.payload | {"inheritedFrom": {"runId": row.chat_id, "sequenceNumber": row.sequence_number}},
        idempotency_key=f"inherited\0{row.sequence_number}",
        created_at=to_datetime(row.created_at_us),
        **{name: getattr(row, name) for name in _COPIED_COLUMNS},
    )
