"""Settings come from arguments, then TURNLOG_* variables, then the local stack."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from turnlog.runtime.environment import SettingsError as SettingsError
from turnlog.runtime.environment import misspellings, raw_variable, variable, variable_names
from turnlog.runtime.local_stack import LocalKafka, broker_addresses, kafka_login, local_kafka

_KAFKA_PREFIX = "kafka_"
# An application may have variables of its own under or near these names, so only a client of the server checks them.
_SERVER_NAMES = ("url", "api_key")
_NUMBERS = {
    "partitions": range(1, 100_000),
    "replication_factor": range(1, 100),
    "spool_max_bytes": range(2**63),
    "rate_limit": range(1, 2**63),
    "lake_erasure_seconds": range(10, 2**30),
    "http_port": range(2**16),
    "metrics_port": range(2**16),
}
# Digits alone, or in groups of three as in 50,000 and 50_000.
_WHOLE_NUMBER = re.compile(r"[0-9]{1,19}|[0-9]{1,3}([,_][0-9]{3}){1,6}")
_TOPIC_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,120}")
# Engines disagree on how other characters are escaped.
_PLAIN_S3_URL = re.compile(r"s3://[A-Za-z0-9._-]+(/[A-Za-z0-9._=-]+)*/?")
_PATTERN_CHARS = re.compile(r"[][?*]")
_SPOOL_NAME_CHARS = 16

log = logging.getLogger(__name__)


def default_home() -> Path:
    """Return the folder that TURNLOG_HOME names, or else `~/.turnlog`, as an absolute path."""
    return Path(variable("home") or "~/.turnlog").expanduser().absolute()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Where Kafka, Postgres and the stores are, and how a writer, a reader or a worker behaves.

    `Settings.load()` reads each field from the variable of the same name, such as TURNLOG_TOPIC_PREFIX for
    `topic_prefix`. The constructor reads only TURNLOG_HOME. Both raise SettingsError for a number that is out of
    range, or a topic prefix that Kafka would not accept. Settings are immutable; `override` makes a changed copy.
    """

    bootstrap_servers: str | None = None
    """Kafka's brokers, as `host:port` separated by commas. None means the local stack's."""
    database_url: str | None = field(default=None, repr=False)
    """The connection string for Postgres. None means the local stack's."""
    url: str | None = field(default=None, repr=False)
    """The server's address, for `HttpWriter` and `HttpLog`."""
    api_key: str | None = field(default=None, repr=False)
    """The key with which they call the server."""
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """librdkafka settings for every client. They cannot override those that the guarantees rest on, like `acks`.

    The variable TURNLOG_KAFKA_SECURITY_PROTOCOL sets `security.protocol`, and so on. `oauth_cb` is a function that
    gives OAUTHBEARER tokens, which TURNLOG_KAFKA_OAUTH_CB names as `module:function`.
    """
    topic_prefix: str = "turnlog"
    """The prefix of the names of topics and consumer groups."""
    partitions: int | None = None
    """The number of partitions that the first migration gives each topic. None means 32, or 8 in the local stack."""
    replication_factor: int | None = None
    """The number of replicas of a new topic. None means 3, or the number of brokers if the cluster has fewer."""
    worker_id: str | None = None
    """A stable name that lets a restarted worker take its partitions back at once. It must be unique within a role."""
    artifact_url: str | None = None
    """The folder or `s3://` URL that holds large values and checkpoints. `artifact_address` tells the default."""
    lake_url: str | None = None
    """The folder or `s3://` URL of the lake's table. None means `lake` in `home`."""
    lake_erasure_seconds: int = 300
    """The time within which an erased or expired chat leaves the lake's files, old versions included."""
    price_file: str | None = None
    """The file with the user's own prices for models."""
    spool_dir: str | None = None
    """The folder under which a writer keeps events while Kafka is away. None means `spool` in `home`."""
    spool_max_bytes: int = 2**30
    """The size to which the spool may grow. Zero turns it off."""
    signing_key: str | None = None
    """The file with the private key that signs checkpoints. None means `signing-key.pem` in `home`."""
    public_keys: str | None = None
    """The file with the public keys whose checkpoints are trusted. None means `public-keys.pem` in `home`."""
    http_host: str = "127.0.0.1"
    """The address on which the server listens."""
    http_port: int = 8080
    """The port on which the server listens."""
    metrics_host: str = "127.0.0.1"
    """The address on which a worker serves its metrics and probes."""
    metrics_port: int | None = None
    """The port on which a worker serves its metrics and probes. With None it serves neither."""
    schema_registry_url: str | None = field(default=None, repr=False)
    """The Schema Registry, if any, in whose framing records are written. It may hold `user:password@`."""
    rate_limit: int = 50_000
    """The number of events a second that each server accepts from a tenant that has no limit of its own."""
    projections: Sequence[str] = ()
    """The modules that define the user's own projections."""
    home: Path = field(default_factory=default_home)
    """The folder that holds the local stack, and by default the spool and the keys."""

    def __post_init__(self) -> None:
        for name, allowed in _NUMBERS.items():
            _check_number(name, getattr(self, name), allowed)
        if not _TOPIC_PREFIX.fullmatch(self.topic_prefix):
            raise SettingsError(f"TURNLOG_TOPIC_PREFIX has letters, digits and ._- only, unlike {self.topic_prefix!r}")

    @classmethod
    def load(cls, **arguments: Any) -> Self:
        """Return the settings that the TURNLOG_* variables give, with the keyword arguments taking precedence.

        The arguments are named as the fields are, and one that is None is ignored. `kafka` is merged with the
        TURNLOG_KAFKA_* variables. Raises SettingsError if a variable is malformed. One with an unknown name is ignored.
        """
        values: dict[str, Any] = {name: _unchecked_variable(name) for name in _SERVER_NAMES}
        for name in _checked_names():
            if text := variable(name):
                values[name] = _parsed(name, text)
        given_kafka = arguments.pop("kafka", None) or {}
        kafka = {**_kafka_variables(), **given_kafka}
        return cls(**values, kafka=kafka).override(**arguments)

    def override(self, **arguments: Any) -> Self:
        """Return a copy in which the named fields are replaced. An argument that is None leaves its field as it is."""
        changes = {name: value for name, value in arguments.items() if value is not None}
        return replace(self, **changes)

    @property
    def events_topic(self) -> str:
        """Return the name of the topic to which producers write events."""
        return f"{self.topic_prefix}.events"

    @property
    def stamped_topic(self) -> str:
        """Return the name of the topic to which the stamper writes blocks of rows and dead letters."""
        return f"{self.topic_prefix}.stamped"

    @property
    def dead_letters_topic(self) -> str:
        """Return the name of the topic in which 0.1.0 kept dead letters. The sink reads what is left there."""
        return f"{self.topic_prefix}.dead-letters"

    @property
    def log_topics(self) -> list[str]:
        """Return the names of the events topic and the stamped topic."""
        return [self.events_topic, self.stamped_topic]

    def projection_topic(self, name: str) -> str:
        """Return the name of the topic that holds the named projection's entities."""
        return f"{self.topic_prefix}.projections.{name}"

    @property
    def cursors_topic(self) -> str:
        """Return the name of the topic in which the projector notes how far it has folded each chat."""
        return f"{self.topic_prefix}.projector-cursors"

    @property
    def stack_file(self) -> Path:
        """Return the file in which the local stack leaves its addresses and passwords."""
        return self.home / "stack.json"

    def kafka_address(self) -> str:
        """Return `bootstrap_servers`, or else the local stack's. Raises SettingsError if there is neither."""
        if self.bootstrap_servers:
            return self.bootstrap_servers
        return self._from_local_stack("bootstrap_servers")

    def local_kafka(self) -> LocalKafka | None:
        """Return the local stack's broker if these settings lead to it and to no other, and otherwise None."""
        return local_kafka(self.stack_file, self.bootstrap_servers)

    def kafka_login(self) -> dict[str, str]:
        """Return the librdkafka settings that log in to the local stack's broker. For any other they are empty."""
        broker = self.local_kafka()
        if broker is None or broker.password is None:
            return {}
        return kafka_login(broker.password)

    def kafka_config(self) -> dict[str, Any]:
        """Return the librdkafka settings with which a client connects: the address, the local login, and `kafka`.

        Raises SettingsError if Kafka's address is unknown.
        """
        return {**self.kafka_login(), **self.kafka, "bootstrap.servers": self.kafka_address()}

    def database_address(self) -> str:
        """Return `database_url`, or else the local stack's. Raises SettingsError if there is neither."""
        if self.database_url:
            return self.database_url
        return self._from_local_stack("database_url")

    def spool_folder(self) -> Path:
        """Return the spool in which a writer with these settings keeps its events for Kafka."""
        return self.spool_folder_of(self.bootstrap_servers)

    def spool_folder_of(self, bootstrap_servers: str | None) -> Path:
        """Return what `spool_folder` would be with this list of brokers, or with none."""
        return self._spool_of(f"{bootstrap_servers or self.home} {self.topic_prefix}")

    def http_spool_folder(self) -> Path:
        """Return the spool of this server and key. Each key has its own, so events never reach another tenant."""
        return self._spool_of(f"{(self.url or '').rstrip('/')} {(self.api_key or '').strip()}")

    def _spool_of(self, log_identity: str) -> Path:
        spools = Path(self.spool_dir or self.home / "spool").expanduser().absolute()
        return spools / sha256(log_identity.encode()).hexdigest()[:_SPOOL_NAME_CHARS]

    def artifact_address(self) -> str | None:
        """Return where the artifact store is, or None if there is none.

        Without `artifact_url` it is a folder in `home`, but only with the local stack's own Kafka. With any other
        cluster, that folder would be on one writer's disk, where no reader could find it.
        """
        if self.artifact_url:
            return self.artifact_url
        if self.local_kafka():
            return str(self.home / "artifacts")
        return None

    def lake_address(self) -> str:
        """Return the lake's `s3://` URL, or the absolute path of its folder. Raises SettingsError for another URL."""
        url = (self.lake_url or str(self.home / "lake")).removeprefix("file://")
        if _PLAIN_S3_URL.fullmatch(url):
            return url.rstrip("/")
        if "://" in url:
            raise SettingsError("TURNLOG_LAKE_URL must be a folder or an s3:// URL of letters, digits and ._-=/")
        folder = Path(url).expanduser().resolve()
        if folder.is_file() or _PATTERN_CHARS.search(str(folder)):
            raise SettingsError(f"TURNLOG_LAKE_URL must be a folder without any of []?* in its path, unlike {folder}")
        return str(folder)

    def _from_local_stack(self, name: str) -> str:
        try:
            stack = json.loads(self.stack_file.read_bytes())
        except FileNotFoundError:
            raise SettingsError(
                f"TURNLOG_{name.upper()} is not set and there is no local stack in {self.home}; "
                "set it, or run `turnlog up`"
            ) from None
        return str(stack[name])


def warn_of_misspellings() -> None:
    """Log a warning for each variable that looks like a misspelled setting, whose default would silently apply.

    The commands and the workers call this. A user's application does not, since such a variable may be its own.
    """
    for remark in misspellings([*_checked_names(), "home", "cache"]):
        log.warning("%s", remark)


def _checked_names() -> list[str]:
    return [each.name for each in fields(Settings) if each.name not in ("kafka", "home", *_SERVER_NAMES)]


def _check_number(name: str, value: int | None, allowed: range) -> None:
    lowest = allowed.start
    highest = allowed.stop - 1
    if value is not None and not lowest <= value < allowed.stop:
        raise SettingsError(f"TURNLOG_{name.upper()} must be from {lowest} to {highest:,}, not {value}")


def _unchecked_variable(name: str) -> str | None:
    try:
        return variable(name)
    except SettingsError:
        return raw_variable(name)


def _kafka_variables() -> dict[str, str]:
    """Return the TURNLOG_KAFKA_* variables under librdkafka's names."""
    kafka = {}
    for name in variable_names():
        if not name.startswith(_KAFKA_PREFIX):
            continue
        if text := variable(name):
            kafka[name.removeprefix(_KAFKA_PREFIX).replace("_", ".")] = text
    return kafka


def _parsed(name: str, text: str) -> Any:
    if name == "projections":
        return text.replace(",", " ").split()
    if name == "bootstrap_servers":  # each client has its own idea of separators and schemes
        return ",".join(broker_addresses(text))
    if name not in _NUMBERS:
        return text
    if not _WHOLE_NUMBER.fullmatch(text):
        raise SettingsError(f"TURNLOG_{name.upper()} must be a whole number, not {text!r}")
    return int(text.replace(",", ""))
