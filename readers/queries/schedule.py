"""Finding the runs that a worker should take up."""

from collections.abc import Collection

from turnlog.projections import Entity
from turnlog.projections.builtin.schedule import STATUSES_THAT_FALL_DUE, schedule
from turnlog.readers.queries.selection import Selection
from turnlog.schemas.payloads.json_text import from_json

# The index by status passes over the runs that have ended, and those that only wait for a person.
_DUE = """
    SELECT chat_id, key, state::text, first_sequence_number, sequence_number FROM turnlog_entities
    WHERE tenant_id = %s AND projection = %s AND status = ANY(%s)
        AND state->>'agent' = ANY(%s) AND state->>'dueAt' <= %s COLLATE "C"
    ORDER BY state->>'dueAt' COLLATE "C"
"""


def due_runs(selection: Selection, agents: Collection[str], now: str) -> list[Entity]:
    """Return the live schedules of these agents' runs that are due at `now`, the longest due first."""
    parameters = [selection.tenant_id, schedule.name, list(STATUSES_THAT_FALL_DUE), list(agents), now]
    return [
        Entity(chat_id, key, from_json(state_json), first, last)
        for chat_id, key, state_json, first, last in selection.database.fetch(_DUE, parameters)
    ]
