"""Settings come from arguments, then TURNLOG_* variables, then the local stack."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from turnlog.runtime.environment import SettingsError as SettingsError
from turnlog.runtime.environment import refuse_misspellings, variable, variable_names

_KAFKA_PREFIX = "kafka_"
_NUMBERS = {
    "partitions": range(1, 100_000),
    "replication_factor": range(1, 100),
    "spool_max_bytes": range(2**63),
    "rate_limit": range(1, 2**63),
    "http_port": range(2**16),
    "metrics_port": range(2**16),
}
_WHOLE_NUMBER = re.compile(r"[0-9]{1,19}|[0-9]{1,3}([,_][0-9]{3}){1,6}")


def default_home() -> Path:
    return Path(variable("home") or "~/.turnlog").expanduser().absolute()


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
        for name, allowed in _NUMBERS.items():
            if (value := getattr(self, name)) is not None and not allowed.start <= value < allowed.stop:
                raise SettingsError(f"TURNLOG_{name.upper()} must be from {allowed[0]} to {allowed[-1]:,}, not {value}")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,120}", self.topic_prefix):
            raise SettingsError(f"TURNLOG_TOPIC_PREFIX has letters, digits and ._- only, unlike {self.topic_prefix!r}")

    @classmethod
    def load(cls, **arguments: Any) -> Self:
        """The arguments, over the environment."""
        names = [each.name for each in fields(cls) if each.name not in ("kafka", "home")]
        refuse_misspellings([*names, "home", "cache"])
        values = {name: _parsed(name, text) for name in names if (text := variable(name))}
        kafka = {
            name.removeprefix(_KAFKA_PREFIX).replace("_", "."): text
            for name in variable_names()
            if name.startswith(_KAFKA_PREFIX) and (text := variable(name))
        }
        return cls(**values, kafka=kafka | arguments.pop("kafka", {})).override(**arguments)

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

    @property
    def log_topics(self) -> list[str]:
        return [self.events_topic, self.stamped_topic, self.dead_letters_topic]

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


def _parsed(name: str, text: str) -> Any:
    if name == "projections":
        return text.replace(",", " ").split()
    if name == "bootstrap_servers":  # each client has its own idea of separators and schemes
        return ",".join(re.sub(r"\w+://|[,;]", " ", text).split())
    if name not in _NUMBERS:
        return text
    if not _WHOLE_NUMBER.fullmatch(text):
        raise SettingsError(f"TURNLOG_{name.upper()} must be a whole number, not {text!r}")
    return int(text.replace(",", ""))
