"""What follows from an event's type: its default severity, and the plugin to which it belongs."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from turnlog.schemas.errors import InvalidEventError

# The order of the words in these two types is their order in `avro/event.v1.avsc`, and the codec relies on it.
HISTORY_ADDED = "session.items.added"
"""An event of this type adds items to the history that a framework keeps of a session."""

Severity = Literal["info", "warning", "error", "audit"]
"""How much attention an event needs. `severity_of` gives the default for each type."""
ActorType = Literal["user", "system", "subagent", "guest"]
"""The kind of party that caused an event. The default is "system"."""

CORE_NAMESPACES = frozenset(
    {
        "asset",
        "canvas",
        "config",
        "content",
        "domain",
        "export",
        "harness",
        "interrupt",
        "job",
        "message",
        "safety",
        "session",
        "stream",
        "subagent",
        "tool",
        "turnlog",
    }
)
"""turnlog's own event types begin with these words, so a plugin cannot take one as its prefix."""


@lru_cache(maxsize=1024)
def severity_of(event_type: str) -> Severity:
    """Return the severity that an event of this type gets unless its writer names one.

    The first rule that matches decides: "error" for `*.failed` and `*Failed`; "audit" for `interrupt.*`, `safety.*`,
    `export.*` and `*.retried`; "warning" for `*.timeout` and `*.truncated`. Every other type is "info".
    """
    if event_type.endswith((".failed", "Failed")):
        return "error"
    if event_type.startswith(("interrupt.", "safety.", "export.")) or event_type.endswith(".retried"):
        return "audit"
    if event_type.endswith((".timeout", ".truncated")):
        return "warning"
    return "info"


@lru_cache(maxsize=1024)
def domain_and_kind(event_type: str) -> tuple[str, str] | None:
    """Split a type of the form `domain.<plugin>.<kind>` into the plugin and the kind. Any other type gives None."""
    if not event_type.startswith("domain."):
        return None
    domain, _, kind = event_type.removeprefix("domain.").partition(".")
    if not domain or not kind:
        return None
    return domain, kind


@dataclass(frozen=True)
class DomainEventTypes:
    """A plugin's declaration of its event types: one type, `<prefix>.<kind>`, for each kind.

    `prefix` is the plugin's name, alone or after `domain.`. Only the second form fills a row's `domain` and `kind`
    columns. `kinds` is a collection of names, such as `["redaction.applied"]`. `resolve_domain_event_type` gives the
    type of each.

    Raises InvalidEventError if the prefix collides with turnlog's own types, or if `kinds` is a single string.
    """

    prefix: str
    kinds: Collection[str]

    def __post_init__(self) -> None:
        """Refuse a prefix that a plugin may not use, and kinds that are a single string."""
        if not _is_free_for_plugins(self.prefix):
            raise InvalidEventError(
                f"the prefix {self.prefix!r} collides with turnlog's own event types; "
                "use the plugin's name, alone or after 'domain.'"
            )
        if isinstance(self.kinds, str):
            raise InvalidEventError(f"kinds must be a list of names, not the one string {self.kinds!r}")


def resolve_domain_event_type(config: DomainEventTypes, kind: str) -> str:
    """Return the event type `<prefix>.<kind>` for one of the kinds that a plugin has declared in `config`.

    Raises InvalidEventError for any other kind, so that a misspelt one does not reach the log.
    """
    if kind not in config.kinds:
        raise InvalidEventError(f"{config.prefix!r} declares no kind {kind!r}; it has {sorted(config.kinds)}")
    return f"{config.prefix}.{kind}"


def _is_free_for_plugins(prefix: str) -> bool:
    namespace, _, plugin = prefix.partition(".")
    if not namespace:
        return False
    if namespace == "domain":
        return plugin != ""
    return namespace not in CORE_NAMESPACES
