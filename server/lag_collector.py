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
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._meter: LagMeter | None = None

    def collect(self) -> Iterator[Metric]:
        lags = None
        try:
            with self._lock:
                self._meter = self._meter or LagMeter(self._settings)  # its Kafka client is busy even when idle
                lags = self._meter.measure()
        except (TurnlogError, KafkaException, psycopg.Error) as error:
            log.warning("the lag is unknown: %s", error)
        return metrics.lag_metrics(lags)
