from typing import Any

from turnlog.schemas import TurnlogError
from turnlog.schemas.payloads.manifests import differences
from turnlog.schemas.run_events import Error


class RunLogError(TurnlogError):
    """The run cannot be recorded or resumed. It is left as if its process had died, and no step is retried."""


class CapabilityDriftError(RunLogError):
    def __init__(self, run_id: str, recorded: Any, current: Any) -> None:
        self.differences = list(differences(recorded, current))
        super().__init__(
            f"the manifest of the run {run_id!r} has changed: {'; '.join(self.differences)}. "
            "Restore it, or fork the run with the new one."
        )


class RecordedError(TurnlogError):
    """A failure as the log has it. Code sees the same one whether it happens now or is replayed."""

    def __init__(self, what: str, error: Error) -> None:
        super().__init__(f"{what} failed: {error.get('causeCode')}: {error.get('message')}")
        self.error = error
        self.cause_code = error.get("causeCode")
        """The class name of the exception behind it."""


class ToolCallFailedError(RecordedError):
    pass


class StepFailedError(RecordedError):
    pass


class RunFailedError(RecordedError):
    pass


def describe(error: Exception) -> Error:
    cause_code = error.cause_code if isinstance(error, RecordedError) else None
    return {"message": str(error), "causeCode": cause_code or type(error).__name__}
