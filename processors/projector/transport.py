"""Faust's aiokafka transport, changed to read committed records only and to hand over whole fetches.

Faust spends over 100 microseconds on each record that it routes. This uses its private names,
which is why its version is pinned exactly.
"""

import ssl
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka.helpers import create_ssl_context
from faust import SASLCredentials, SSLCredentials
from faust.transport.drivers import TRANSPORTS
from faust.transport.drivers import aiokafka as driver

from turnlog.runtime import Settings, SettingsError

SCHEME = "turnlog"


class Fetch(bytes):
    """One partition's records between two offsets. As bytes, it passes Faust's raw codec untouched."""

    follows: int
    """Where the fetch before it ended."""
    first_offset: int
    next_offset: int
    records: list[tuple[bytes, bytes]]


class _ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._handed: dict[Any, int] = {}
        """Where each partition's last fetch ended. Its position can pass markers between two calls."""

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = 200
        return consumer

    async def _fetch_records(
        self,
        consumer: AIOKafkaConsumer,
        active_partitions: Any,
        timeout: float | None = None,
        max_records: int | None = None,
    ) -> dict[Any, list[ConsumerRecord]]:
        fetched = await super()._fetch_records(consumer, active_partitions, timeout, max_records)
        merged = {}
        for partition, position in _positions(consumer, active_partitions).items():
            records = fetched.get(partition, [])
            fetch = Fetch()
            fetch.records = [(record.key, record.value) for record in records]
            fetch.first_offset = records[0].offset if records else position
            # With no records, the position may have moved past transaction markers, which must be committed too.
            fetch.next_offset = records[-1].offset + 1 if records else position
            fetch.follows = min(self._handed.get(partition, position), fetch.first_offset)
            self._handed[partition] = fetch.next_offset
            if fetch.follows < fetch.next_offset:
                merged[partition] = [
                    ConsumerRecord(*partition, fetch.next_offset - 1, 0, 0, None, fetch, None, 0, 0, ())
                ]
        return merged

    async def _seek_wait(self, consumer: AIOKafkaConsumer, partitions: dict[Any, int]) -> None:
        self._handed.update(partitions)
        await super()._seek_wait(consumer, partitions)

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's watchdog expects the commits that it makes itself, and would log false alarms."""


def _positions(consumer: AIOKafkaConsumer, partitions: Any) -> dict[Any, int]:
    subscription = consumer._subscription.subscription
    states = subscription.assignment._tp_state if subscription and subscription.assignment else {}
    return {each: state.position for each, state in states.items() if each in partitions and state.has_valid_position}


class _NoReadOffsets(dict[Any, int]):
    """Faust drops what lies below the last offset that it has routed, which could undo a seek back."""

    def __getitem__(self, partition: Any) -> Any:
        return None


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_offset = _NoReadOffsets()

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


TRANSPORTS.aliases[SCHEME] = f"{__name__}:Transport"


def credentials(settings: Settings) -> SASLCredentials | SSLCredentials | None:
    """The user's librdkafka security settings, in aiokafka's terms."""
    given = settings.kafka
    protocol = str(given.get("security.protocol", "plaintext")).upper()
    context = _tls_context(given) if protocol.endswith("SSL") else None
    if not protocol.startswith("SASL"):
        return SSLCredentials(context) if context else None
    mechanism = given.get("sasl.mechanism") or given.get("sasl.mechanisms")
    if mechanism not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        raise SettingsError(f"the projector supports SASL PLAIN and SCRAM, not {mechanism or 'GSSAPI'}")
    return SASLCredentials(
        username=given.get("sasl.username"),
        password=given.get("sasl.password"),
        ssl_context=context,
        mechanism=mechanism,
    )


def _tls_context(given: Any) -> ssl.SSLContext:
    context: ssl.SSLContext = create_ssl_context(
        cafile=given.get("ssl.ca.location"),
        cadata=given.get("ssl.ca.pem"),
        certfile=given.get("ssl.certificate.location"),
        keyfile=given.get("ssl.key.location"),
        password=given.get("ssl.key.password"),
    )
    context.check_hostname = given.get("ssl.endpoint.identification.algorithm") != "none"
    return context
