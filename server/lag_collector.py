"""The pipeline's lag, for Prometheus."""

import logging
import threading
from collections.abc import Iterator

import psycopg
from confluent_kafka import KafkaException
from prometheus_client.core import Metric

from turnlog.runtime import Settings, metrics
from turnlog.runtime.worker.lag import LagMeter
from turnlog.schemas import TurnlogError

log = logging.getLogger(__name__)


class LagCollector:
    """A Prometheus collector that measures the workers' lag at each scrape."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._meter: LagMeter | None = None

    def collect(self) -> Iterator[Metric]:
        """Return the lag metrics. If Kafka or Postgres fails, it logs why and reports the lag as unknown."""
        lags = None
        try:
            with self._lock:
                if self._meter is None:  # it is made late, because its Kafka client is busy even when idle
                    self._meter = LagMeter(self._settings)
                lags = self._meter.measure()
        except (TurnlogError, KafkaException, psycopg.Error) as error:
            log.warning("the lag is unknown: %s", error)
        return metrics.lag_metrics(lags)
