"""The keyword arguments that describe an event, as types that editors and type checkers can follow."""

from typing import Required, TypedDict

from turnlog.schemas import ActorType, Severity


class Origin(TypedDict, total=False):
    """The arguments of `write` that all the events of one activity, such as a tool call, share."""

    chat_id: Required[str]
    tenant_id: str | None
    session_id: str | None
    actor_type: ActorType | None
    actor_id: str | None
    subagent_id: str | None
    request_id: str | None


class OptionalFields(TypedDict, total=False):
    """The arguments of `write` that fill a row's other columns or set a condition. None leaves one out."""

    severity: Severity | None
    actor_type: ActorType | None
    session_id: str | None
    actor_id: str | None
    tool_call_id: str | None
    subagent_id: str | None
    job_id: str | None
    checkpoint_id: str | None
    request_id: str | None
    duration_ms: float | None
    domain: str | None
    kind: str | None
    manifest_hash: str | None
    expected_sequence: int | None
    fenced_by: str | None
