"""What a writer tells its caller about delivery."""

from dataclasses import dataclass, field
from typing import ClassVar

from turnlog.schemas import TurnlogError


class DeliveryError(TurnlogError):
    """An event that did not reach Kafka. Unless it is `spooled`, it is lost."""

    code: ClassVar[int] = 4001

    def __init__(self, event_id: str, reason: str, spooled: bool) -> None:
        super().__init__(event_id, reason, spooled)
        self.event_id, self.reason, self.spooled = event_id, reason, spooled

    def __str__(self) -> str:
        return f"error {self.code}: event {self.event_id} is {'spooled' if self.spooled else 'lost'}: {self.reason}"


@dataclass(frozen=True)
class FlushResult:
    """True if Kafka has every event. Events go in order: the delivered ones, then the spooled, then the pending."""

    delivered: int = 0
    """Since the last flush."""
    spooled: int = 0
    """Safe on this machine's disk, to be sent when Kafka is back."""
    pending: list[str] = field(default_factory=list, repr=False)
    """The ids that are in memory only. The writer keeps trying."""
    failed: list[DeliveryError] = field(default_factory=list, repr=False)
    """Lost since the last flush."""
    problem: str | None = None

    def __bool__(self) -> bool:
        return not (self.spooled or self.pending or self.failed)
