"""Telling that a run has ended with a failure that one of its calls has recorded, so that it counts once."""

from turnlog.replay.record.failures import describe
from turnlog.schemas.meanings.run_events import Error

_FAILED_CALLS = "_turnlog_failed_calls"


def note_failed_call(error: BaseException, chat_id: str, call_id: str | None) -> None:
    """Note on the exception that a call of this chat has recorded it."""
    vars(error).setdefault(_FAILED_CALLS, {})[chat_id] = call_id


def describe_end(error: BaseException, chat_id: str) -> Error:
    """Describe what has ended a run. `causedBy` names the chat's call that raised it, or raised its direct cause."""
    description = describe(error)
    for each in (error, error.__cause__):
        if call_id := getattr(each, _FAILED_CALLS, {}).get(chat_id):
            description["causedBy"] = [call_id]
    return description
