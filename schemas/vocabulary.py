"""What an event's type says about it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from turnlog.schemas.errors import InvalidEventError

Severity = Literal["info", "warning", "error", "audit"]
ActorType = Literal["user", "system", "subagent", "guest"]

CORE_NAMESPACES = frozenset(
    {
        *("asset", "canvas", "config", "content", "domain", "export", "harness", "interrupt", "job"),
        *("message", "safety", "session", "stream", "subagent", "tool", "turnlog"),
    }
)


@lru_cache(maxsize=1024)
def severity_of(event_type: str) -> Severity:
    if event_type.endswith((".failed", "Failed")):
        return "error"
    if event_type.startswith(("interrupt.", "safety.", "export.")) or event_type.endswith(".retried"):
        return "audit"
    if event_type.endswith((".timeout", ".truncated")):
        return "warning"
    return "info"


@lru_cache(maxsize=1024)
def domain_and_kind(event_type: str) -> tuple[str, str] | None:
    """Split a plugin's type, `domain.<plugin>.<kind>`."""
    if not event_type.startswith("domain."):
        return None
    domain, _, kind = event_type.removeprefix("domain.").partition(".")
    return (domain, kind) if domain and kind else None


@dataclass(frozen=True)
class DomainEventTypes:
    """The event types that a plugin declares: `<prefix>.<kind>` for each kind."""

    prefix: str
    kinds: Collection[str]

    def __post_init__(self) -> None:
        namespace, _, plugin = self.prefix.partition(".")
        if not namespace or (namespace in CORE_NAMESPACES and not (namespace == "domain" and plugin)):
            raise InvalidEventError(
                f"the prefix {self.prefix!r} collides with turnlog's own event types; "
                "use the plugin's name, alone or after 'domain.'"
            )
        if isinstance(self.kinds, str):
            raise InvalidEventError(f"kinds must be a list of names, not the one string {self.kinds!r}")


def resolve_domain_event_type(config: DomainEventTypes, kind: str) -> str:
    if kind not in config.kinds:
        raise InvalidEventError(f"{config.prefix!r} declares no kind {kind!r}; it has {sorted(config.kinds)}")
    return f"{config.prefix}.{kind}"
