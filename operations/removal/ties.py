"""What ties a chat to other chats, users and sessions.

An erasure follows these ties through the log's rows. An expiry deletes the rows, so its export keeps the ties.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, Self

import msgspec

from turnlog.conversations.fields import text_at
from turnlog.conversations.spans import session_in
from turnlog.conversations.spans.labels import users_in
from turnlog.projections.builtin.runs import STARTS_A_RUN, SUB_RUN_TYPES, own_sub_runs
from turnlog.projections.fields import identifier, mapping
from turnlog.readers import ArtifactError, EventLog
from turnlog.schemas import Row
from turnlog.schemas.labels import LABELLED
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.vocabulary import HISTORY_ADDED
from turnlog.schemas.payloads.offloading import Offloaded
from turnlog.schemas.records.event import is_id
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.times import EARLIEST_US

Key = tuple[str, str]
"""A kind and an id by which exports are looked up. A `Subject` is one."""

CHAT = "chat"
"""The kind of key that finds a chat's own exports."""
MADE_FROM = "made from"
"""The kind of key that finds the exports of a run's forks and sub-runs."""


class Subject(NamedTuple):
    """The end user or the session whose data is to go."""

    kind: Literal["user", "session"]
    id: str


class Ties(msgspec.Struct, rename="camel", omit_defaults=True):
    """The ties of an exported chat. The archive stores them as JSON, so a field must never change its meaning."""

    chat_id: str
    labels: set[Subject] = set()
    """The users and sessions that the chat has had."""
    actors: set[Subject] = set()
    origins: set[str] = set()
    """The runs of which it is a fork."""
    parents: set[str] = set()
    sub_runs: list[str] = []
    began_us: int = EARLIEST_US
    repeats_until_us: dict[str, int] = {}
    """For each type of row that may repeat a session's earlier chats, the latest beginning of such a chat."""

    @classmethod
    def of_chat(cls, log: EventLog, chat_id: str) -> Self:
        """Read a chat's ties from its rows. The rules are those of the queries in `log_table.removing.relatives`."""
        ties = cls(chat_id, parents=parents_of(log, chat_id), sub_runs=sub_runs_of(log, chat_id))
        first_us: dict[str, int] = {}
        last_us: dict[str, int] = {}
        for row in log.iterate(chat_id):
            ties.labels |= labels_of(with_its_labels(log, row))
            ties.actors |= actors_of(row)
            ties.origins |= _origins_in(row)
            first_us[row.event_type] = min(row.created_at_us, first_us.get(row.event_type, row.created_at_us))
            last_us[row.event_type] = max(row.created_at_us, last_us.get(row.event_type, row.created_at_us))

        if HISTORY_ADDED not in first_us:
            ties.began_us = first_us.get("RunStarted", min(first_us.values(), default=EARLIEST_US))
        ties.repeats_until_us = {each: last_us[each] for each in (SPAN, HISTORY_ADDED) if each in last_us}
        if "RunStarted" in last_us and (MODEL_CALLED in last_us or MODEL_RESPONDED in last_us):
            ties.repeats_until_us["RunStarted"] = last_us["RunStarted"] - 1  # A fork begins together with its origin.
        return ties

    def lookup_keys(self) -> set[Key]:
        """Return the keys by which the export can be found. It has none if it is tied to nothing."""
        keys: set[Key] = {(MADE_FROM, run_id) for run_id in self.origins | self.parents}
        keys.update(self.labels, self.actors)
        if keys or self.sub_runs:
            keys.add((CHAT, self.chat_id))
        return keys


def labels_of(row: Row) -> set[Subject]:
    """Return the users and sessions that the row gives its chat."""
    users: list[object] = []
    sessions = [row.session_id]
    if row.event_type == LABELLED:
        users = [identifier(row.payload.get("userId"))]
    elif row.event_type == SPAN:
        sources = mapping(row.payload.get("attributes")), mapping(row.payload.get("resource"))
        users = [*users_in(*sources), mapping(row.payload.get("labels")).get("userId")]
        sessions.append(session_in(*sources))
    return _subjects("user", users) | _subjects("session", sessions)


def actors_of(row: Row) -> set[Subject]:
    """Return the user who is the row's actor, if it has one."""
    return set() if row.event_type in TOMBSTONES else _subjects("user", [row.actor_id])


def with_its_labels(log: EventLog, row: Row) -> Row:
    """Return the row resolved, unless what was offloaded cannot hold a label. What is lost holds none."""
    if row.offloaded and row.event_type in (LABELLED, SPAN):
        paths = [path for path, _ in Offloaded.parse(row.offloaded).artifacts]
        if any(len(path) < 2 or path[-1] == "metadata" for path in paths):
            with suppress(ArtifactError):
                return log.resolve(row)
    return row


def sub_runs_of(log: EventLog, run_id: str) -> list[str]:
    """Return the runs that the run's own calls started. A fork's sub-run may name another run as its parent."""
    rows = filter(_may_start_a_run, log.iterate(run_id, types=SUB_RUN_TYPES))
    return own_sub_runs(rows)


def parents_of(log: EventLog, run_id: str) -> set[str]:
    """Return the run that started a sub-run, and so has its input and its output."""
    starts = [row for row in log.iterate(run_id, types="RunStarted") if "inheritedFrom" not in row.payload]
    return set(filter(is_id, (text_at(row.payload, "parentRunId") for row in starts)))


def _subjects(kind: Literal["user", "session"], ids: Iterable[object]) -> set[Subject]:
    return {Subject(kind, str(each)) for each in ids if is_id(each)}


def _origins_in(row: Row) -> set[str]:
    is_fork = row.event_type == "RunForked" or (row.event_type == "RunStarted" and "inheritedFrom" in row.payload)
    paths = ("forkedFrom.runId", "inheritedFrom.runId", "runId") if is_fork else ()
    return set(filter(is_id, (text_at(row.payload, path) for path in paths)))


def _may_start_a_run(row: Row) -> bool:
    # A model chooses the arguments of other tools, so a run's id among those proves nothing.
    return row.event_type != "harness.tool_call.started" or row.payload.get("toolName") in STARTS_A_RUN
