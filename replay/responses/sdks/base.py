"""This module says what must be known about an SDK."""

from collections.abc import Mapping
from typing import Any, ClassVar


class Sdk:
    """A subclass describes one SDK without importing it.

    A *helper* is the context manager that a method such as `messages.stream` returns. It sends the request when it is
    entered, and builds events and a final message from a raw stream. The two methods are called only for the classes
    in `helpers`, so an SDK that has none need not override them.
    """

    package: ClassVar[str]
    hidden_fields: ClassVar[tuple[str, ...]] = ()
    """These fields of the SDK's models hold headers or keys, and are not recorded."""
    kept_attributes: ClassVar[tuple[str, ...]] = ()
    """These attributes of the SDK's models are recorded, although they are not fields."""
    request_id_header: ClassVar[str] = ""
    """The value of this header is the only thing that is recorded of a stream's HTTP response."""
    streams: ClassVar[tuple[str, ...]] = ()
    """These are the names of the raw streams' classes, which the package exports."""
    helpers: ClassVar[Mapping[str, str]] = {}
    """This maps the name of each helper's class to the module that exports it."""

    def unwrap(self, entered: Any) -> tuple[Any, dict[str, Any]]:
        """Return the raw stream under what entering a helper gave, and the options to record for the helper."""
        raise NotImplementedError

    def helper_arguments(self, helper: str, options: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments that make the named helper again, from the options that `unwrap` gave."""
        raise NotImplementedError
