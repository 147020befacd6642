"""Exceptions as a run records them, and as a resume raises them again."""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from wsgiref.headers import Headers

from turnlog.replay.errors import RecordedError
from turnlog.replay.record.values import UnrecordableError, as_recorded
from turnlog.schemas.meanings.run_events import Error

# What the handlers of providers' errors read. Other attributes may hold a request with its credentials.
_KEPT_ATTRIBUTES = (
    "status_code",
    "status",
    "code",
    "type",
    "param",
    "message",
    "body",
    "request_id",
    "errno",
    "reason",
    "returncode",
    "model_name",
    "provider_error_code",
    "provider_error_type",
    "retry_after",
    "in_stream",
)
_KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-request-id", "request-id")
_MAX_MEMBERS = 100
_OPERATIONS = "_turnlog_operations"


def describe(error: BaseException) -> Error:
    """Return the description of an exception that a row holds. That of a RecordedError names the root cause."""
    classes = [_name_of(each) for each in type(error).__mro__ if issubclass(each, Exception)]
    description: Error = {"message": str(error), "causeCode": type(error).__name__, "classes": classes}
    if isinstance(error, RecordedError):
        description["causeCode"] = error.cause_code or type(error).__name__
        description["wraps"] = [error.error]
    elif isinstance(error, BaseExceptionGroup):
        description["wraps"] = [describe(member) for member in error.exceptions[:_MAX_MEMBERS]]
    if attributes := _attributes_of(error):
        description["attributes"] = attributes
    operation_ids = [each for cause in _chain_of(error) for each in vars(cause).get(_OPERATIONS, ())]
    if operation_ids:
        description["causedBy"] = list(dict.fromkeys(operation_ids))
    return description


def description_in(payload: dict[str, Any]) -> Error:
    """Return the `error` of a failure's payload, which another producer may have written as a bare message."""
    error: Error = payload.get("error", {})
    return error if isinstance(error, dict) else {"message": str(error), "causeCode": "unknown"}


def blame(error: BaseException, operation_id: str, description: Error) -> None:
    """Note on the exception which operation has failed with it, so that `describe` can name it in `causedBy`."""
    vars(error)[_OPERATIONS] = [operation_id, *description.get("causedBy", ())]


def revive(description: Error) -> Exception:
    """Return an exception that the handlers of the described one catch too, with its message and main attributes.

    It has the most specific of the recorded classes that this process has loaded. A record never causes an import.
    """
    wrapped = [revive(each) for each in description.get("wraps", ())]
    if wrapped and _name_of(ExceptionGroup) in description["classes"]:
        return ExceptionGroup(description["message"].rpartition(" (")[0], wrapped)
    error = _of_a_recorded_class(description)
    if isinstance(error, RecordedError) and wrapped:
        error.error = description["wraps"][0]
        error.cause_code = description["causeCode"]
        error.__cause__ = wrapped[0]
    return error


def _of_a_recorded_class(description: Error) -> Exception:
    message = description.get("message", "")
    loaded = {_name_of(each): each for each in _subclasses_of(Exception)}
    # A script's classes are in `__main__`, and in its own module when a worker imports it.
    by_bare_name = {name.partition(":")[2]: each for name, each in loaded.items()}
    for name in description.get("classes", ()):
        module, _, bare_name = name.partition(":")
        found = loaded.get(name) or loaded.get(f"__main__:{bare_name}")
        if found is None and module == "__main__":
            found = by_bare_name.get(bare_name)
        if found:
            with suppress(Exception):  # some classes cannot be made without their own arguments
                return _instance_of(found, message, description.get("attributes", {}))
    return Exception(message)


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """Yield the exception, and those that it only wraps: a group's members, and what a failed call or step raised."""
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from causes_of(member)
    elif isinstance(error, RecordedError) and error.__cause__:
        yield from causes_of(error.__cause__)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _subclasses_of(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        if not issubclass(subclass, _WithRecordedMessage):
            yield from _subclasses_of(subclass)


class _WithRecordedMessage:
    recorded_message: str

    def __str__(self) -> str:
        return self.recorded_message


def _instance_of(kind: type[Exception], message: str, attributes: dict[str, Any]) -> Exception:
    arguments = tuple(attributes.get("args", [message]))
    if kind.__str__ is not BaseException.__str__ or str(BaseException(*arguments)) != message:
        # The class may build its message from fields that were not recorded.
        namespace = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "recorded_message": message}
        kind = type(kind.__name__, (_WithRecordedMessage, kind), namespace)
    error = kind.__new__(kind)
    error.args = arguments
    if response := attributes.get("response"):
        headers = Headers(list(response["headers"].items()))
        vars(error)["response"] = SimpleNamespace(status_code=response["status_code"], headers=headers)
    for name in attributes.keys() & set(_KEPT_ATTRIBUTES):
        with suppress(AttributeError):  # it is a property
            setattr(error, name, attributes[name])
    return error


def _attributes_of(error: BaseException) -> dict[str, Any]:
    attributes = {}
    for name in _KEPT_ATTRIBUTES:
        with suppress(AttributeError, UnrecordableError):
            value = as_recorded(getattr(error, name))
            if value is not None or name in vars(error):
                attributes[name] = value
    # Arguments that the message does not show may be secret.
    message = str(error)
    if error.args != (message,) and all(type(each) in (str, int) and str(each) in message for each in error.args):
        attributes["args"] = list(error.args)
    with suppress(AttributeError, TypeError, ValueError):
        response: Any = vars(error).get("response")
        headers = {name: str(response.headers[name]) for name in _KEPT_HEADERS if name in response.headers}
        attributes["response"] = {"status_code": int(response.status_code), "headers": headers}
    return attributes


def _chain_of(error: BaseException) -> list[BaseException]:
    chain = [error]
    seen = {id(error)}
    for each in chain:
        if _OPERATIONS in vars(each):
            continue  # what else was being handled when that operation failed is no cause of its failure
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for cause in (each.__cause__, each.__context__, *members):
            if cause is not None and id(cause) not in seen:
                seen.add(id(cause))
                chain.append(cause)
    return chain
