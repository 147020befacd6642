"""One run's connection to the log."""

from dataclasses import dataclass, field
from typing import Any

from turnlog.producers.writer import Writer
from turnlog.readers.chat_reader import ChatReader
from turnlog.replay.effects import Blocking, Logic
from turnlog.replay.errors import RunLogError
from turnlog.replay.history import TYPES, History
from turnlog.schemas import InvalidEventError, Row, TurnlogError
from turnlog.schemas.payloads.json_text import capture, from_json
from turnlog.schemas.payloads.manifests import hash_of


def digest(value: object) -> str:
    return hash_of(_captured(value))


def as_recorded(value: object) -> Any:
    """Code gets a result as JSON gives it back, so that it sees the same the first time and on a resume."""
    return from_json(_captured(value))[0]


def _captured(value: object) -> str:
    try:
        return capture([value])
    except InvalidEventError as error:
        raise RunLogError(f"a value cannot be recorded: {error}") from error


@dataclass
class Journal:
    writer: Writer
    log: ChatReader
    run_id: str
    manifest: dict[str, Any]
    timeout_s: float
    parent_run_id: str | None = None
    history: History = field(default_factory=History)
    manifest_hash: str | None = None
    """Set once the manifest is stored, which an empty one is not."""

    def manifest_fields(self) -> dict[str, Any]:
        return {"manifest": self.manifest, "manifestHash": hash_of(capture(self.manifest))}

    def origin_fields(self) -> dict[str, Any]:
        return {"runId": self.run_id} | ({"parentRunId": self.parent_run_id} if self.parent_run_id else {})

    def write(self, event_type: str, payload: object, **fields: Any) -> str:
        try:
            if self.manifest and not self.manifest_hash:
                self.manifest_hash = self.writer.store_manifest(self.manifest, self.log.tenant_id)
            place: dict[str, Any] = {
                "chat_id": self.run_id,
                "tenant_id": self.log.tenant_id,
                "manifest_hash": self.manifest_hash,
            }
            return self.writer.write(event_type, payload, **place | fields)
        except TurnlogError as error:
            raise RunLogError(f"{event_type} cannot be recorded: {error}") from error

    def commit(self, event_type: str, payload: object, **fields: Any) -> Logic[Row]:
        """Write an event and wait for its row. All that was written before it is then stored too."""
        event_id = self.write(event_type, payload, **fields)
        try:
            row: Row = yield Blocking(lambda: self.log.wait_for(self.run_id, event_id, self.timeout_s))
        except (TurnlogError, TimeoutError) as error:
            raise RunLogError(f"{event_type} was not stored: {error}") from error
        return row

    def read(self) -> Logic[None]:
        def read_new_rows() -> None:
            for row in self.log.iterate(self.run_id, self.history.sequence_number, types=TYPES):
                self.history.add(self.log.resolve(row))

        try:
            yield Blocking(read_new_rows)
        except TurnlogError as error:
            raise RunLogError(f"the run {self.run_id!r} cannot be read: {error}") from error
