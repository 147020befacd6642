"""Settings come from arguments, then TURNLOG_* variables, then the local stack."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec

from ..schemas import TurnlogError

_KAFKA_PREFIX = "TURNLOG_KAFKA_"
_VARIABLES = {
    "bootstrap_servers": str,
    "database_url": str,
    "topic_prefix": str,
    "partitions": int,
    "replication_factor": int,
    "worker_id": str,
    "artifact_url": str,
    "price_file": str,
    "spool_dir": str,
    "spool_max_bytes": int,
    "signing_key": str,
    "public_keys": str,
    "http_host": str,
    "http_port": int,
    "rate_limit": int,
    "metrics_host": str,
    "metrics_port": int,
    "schema_registry_url": str,
}


class SettingsError(TurnlogError):
    """A setting is missing or wrong."""


def default_home() -> Path:
    return Path(os.environ.get("TURNLOG_HOME", "").strip() or "~/.turnlog").expanduser().absolute()


@dataclass(frozen=True, kw_only=True)
class Settings:
    bootstrap_servers: str | None = None
    database_url: str | None = field(default=None, repr=False)
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """librdkafka settings for every client, such as `security.protocol`."""
    topic_prefix: str = "turnlog"
    partitions: int | None = None
    replication_factor: int | None = None
    worker_id: str | None = None
    artifact_url: str | None = None
    price_file: str | None = None
    spool_dir: str | None = None
    spool_max_bytes: int = 2**30
    signing_key: str | None = None
    public_keys: str | None = None
    http_host: str = "127.0.0.1"
    http_port: int = 8080
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    schema_registry_url: str | None = field(default=None, repr=False)
    rate_limit: int = 50_000
    """Events a second, for each tenant at each server."""
    projections: Sequence[str] = ()
    """The modules that define a user's own projections."""
    home: Path = field(default_factory=default_home)

    def __post_init__(self) -> None:
        if self.rate_limit < 1:
            raise SettingsError(f"TURNLOG_RATE_LIMIT must be 1 or more, not {self.rate_limit}")

    @classmethod
    def load(cls, **arguments: Any) -> Self:
        """The arguments, over the environment."""
        kafka = {
            name.removeprefix(_KAFKA_PREFIX).lower().replace("_", "."): value.rstrip("\r\n")
            for name, value in os.environ.items()
            if name.startswith(_KAFKA_PREFIX) and value
        }
        kafka |= arguments.pop("kafka", {})
        return cls(**_from_environment(), kafka=kafka).override(**arguments)

    def override(self, **arguments: Any) -> Self:
        return replace(self, **{name: value for name, value in arguments.items() if value is not None})

    @property
    def events_topic(self) -> str:
        return f"{self.topic_prefix}.events"

    @property
    def stamped_topic(self) -> str:
        return f"{self.topic_prefix}.stamped"

    @property
    def dead_letters_topic(self) -> str:
        return f"{self.topic_prefix}.dead-letters"

    def projection_topic(self, name: str) -> str:
        return f"{self.topic_prefix}.projections.{name}"

    @property
    def cursors_topic(self) -> str:
        return f"{self.topic_prefix}.projector-cursors"

    @property
    def stack_file(self) -> Path:
        """Where the local stack leaves its addresses."""
        return self.home / "stack.json"

    def kafka_address(self) -> str:
        return self.bootstrap_servers or self._from_local_stack("bootstrap_servers")

    def database_address(self) -> str:
        return self.database_url or self._from_local_stack("database_url")

    def spool_folder(self) -> Path:
        """One for each log, so that events never reach another one."""
        log = f"{self.bootstrap_servers or self.home} {self.topic_prefix}"
        return (
            Path(self.spool_dir or self.home / "spool").expanduser().absolute() / sha256(log.encode()).hexdigest()[:16]
        )

    def artifact_address(self) -> str | None:
        """The default folder is for the local Kafka only: elsewhere it would be a copy on one writer's disk."""
        if self.artifact_url or not self.stack_file.exists():
            return self.artifact_url
        stack = json.loads(self.stack_file.read_bytes())
        is_local = stack.get("runs_kafka") and self.kafka_address() == stack["bootstrap_servers"]
        return str(self.home / "artifacts") if is_local else None

    def _from_local_stack(self, name: str) -> str:
        try:
            return str(json.loads(self.stack_file.read_bytes())[name])
        except FileNotFoundError:
            raise SettingsError(
                f"TURNLOG_{name.upper()} is not set and there is no local stack in {self.home}; "
                "set it, or run `turnlog up`"
            ) from None


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {"projections": os.environ.get("TURNLOG_PROJECTIONS", "").replace(",", " ").split()}
    for name, kind in _VARIABLES.items():
        variable = f"TURNLOG_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            try:
                values[name] = msgspec.convert(text, kind, strict=False)
            except msgspec.ValidationError:
                raise SettingsError(f"{variable} must be a whole number, not {text!r}") from None
    return values
