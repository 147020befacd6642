"""How far the live tables are behind what has been written, for the lists that are read from them."""

import asyncio
import logging
import time
from contextlib import suppress

import msgspec
import psycopg
from confluent_kafka import KafkaException

from turnlog.runtime import Settings
from turnlog.runtime.worker.lag import LagMeter
from turnlog.schemas import TurnlogError

log = logging.getLogger(__name__)

# The inspector asks every two seconds. Both of these are below that, so what waits from one question to the next shows.
_MEASURE_EVERY_S = 1
_CURRENT_WITHIN_S = 1.5
_PATIENCE_S = 2
# A busy pipeline is watched for this long, since its backlog may be older than the first measurement.
_WATCH_FIRST_S = 5
# Measurements that are further apart than this do not tell how long an event has waited.
_MAX_GAP_S = 10


class Freshness(msgspec.Struct, rename="camel", frozen=True):
    """What is known of the pipeline's delay. It is the same for all tenants, and counts nobody's events."""

    is_current: bool
    """Whether the live tables have all that was written until a few seconds ago."""
    behind_s: int | None
    """The least that the oldest unprocessed event has waited, or None if that cannot be measured."""


_UNKNOWN = Freshness(is_current=False, behind_s=None)


class FreshnessMeter:
    """Measures when it is asked, but once for all who ask within a second."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._meter: LagMeter | None = None
        self._measurement: asyncio.Future[Freshness] | None = None
        self._measured_at = float("-inf")
        self._watching_since: float | None = None
        """When the present series of measurements began, or None after one that failed."""

    async def read(self) -> Freshness:
        """Return the freshness, which is unknown if Kafka or Postgres does not answer soon."""
        is_old = time.monotonic() - self._measured_at > _MEASURE_EVERY_S
        if self._measurement is None or (self._measurement.done() and is_old):
            self._measurement = asyncio.ensure_future(asyncio.to_thread(self._measure))
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.shield(self._measurement), _PATIENCE_S)
        return _UNKNOWN

    def _measure(self) -> Freshness:
        now = time.monotonic()
        if self._watching_since is None or now - self._measured_at > _MAX_GAP_S:
            self._watching_since = now
        try:
            if self._meter is None:  # it is made late, because its Kafka client is busy even when idle
                self._meter = LagMeter(self._settings)
            lags = self._meter.measure().values()
        except (TurnlogError, KafkaException, psycopg.Error) as error:
            log.warning("the lag is unknown: %s", error)
            self._watching_since = None
            return _UNKNOWN
        finally:
            self._measured_at = time.monotonic()
        behind_s = max(lag.seconds for lag in lags)
        is_idle = not any(lag.events for lag in lags)
        is_keeping_up = behind_s < _CURRENT_WITHIN_S and now - self._watching_since >= _WATCH_FIRST_S
        return Freshness(is_current=is_idle or is_keeping_up, behind_s=int(behind_s))
