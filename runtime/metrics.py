"""Every metric, with its name and its meaning.

To add a metric:

1. Define it below with `_counter`, `_gauge` or `_histogram`. Give its name, the text that explains it, and the names of
   its labels. The name gains the prefix `turnlog_`; a counter's also gains `_total`, and a histogram's `_seconds`.
2. Update it where the work happens, as in `metrics.ABORTS.labels("sink").inc()`. Do so once for each batch, not for
   each record. The worker then serves it on `/metrics`; a series with labels appears when it is first used.
3. Keep the values of each label few. Pass a tenant's id through `tenant_label`, and never label by chat.
4. If operators should watch it, add a panel in `deploy/production/grafana/dashboards`, or a rule in
   `deploy/production/alerts.yml` with a case in `tests/integration/deployment/test_monitoring.py`.

A value that is measured at each scrape belongs in a function such as `lag_metrics` or `writer_metrics` instead.
"""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

REGISTRY = CollectorRegistry()
"""The workers' own registry, so that a host application's is never touched."""
ProcessCollector(registry=REGISTRY)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_MAX_TENANTS = 100


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"turnlog_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"turnlog_{name}", meaning, labels, registry=REGISTRY)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(f"turnlog_{name}_seconds", meaning, labels, buckets=_SECONDS, registry=REGISTRY)


EVENTS = _counter("events", "Events that came in, and were stamped, duplicate, dead_lettered and stored", "outcome")
BYTES = _counter("bytes", "The size of those events' records", "outcome")
END_TO_END = _histogram("end_to_end", "From an event's own time to its commit in Postgres; sampled in each batch")
BATCH = _histogram("batch", "The time for a batch, with its commit", "role")
COMMIT = _histogram("commit", "The time for the stamper's blocks to land, or for the sink's transaction", "role")
ABORTS = _counter("aborts", "Errors after which a worker went back to its last commit", "role")
RECOVERIES = _counter("recoveries", "Times that a worker rebuilt its state, after a rebalance or an abort", "role")
READY = _gauge("ready", "1 while the worker can do its job", "role")
STOPPED_PARTITIONS = _gauge("stopped_partitions", "Partitions that wait for the operator", "role")
CHATS_SET_ASIDE = _gauge("chats_set_aside", "Chats that were tampered with, and wait for `turnlog mend`", "role")
CHECKPOINT_AGE = _gauge("checkpoint_age_seconds", "How long the oldest row that is not signed yet has waited", "role")
LAKE_ROWS = _counter("lake_rows", "Rows that this worker has added to the lake, from kafka or postgres", "source")
LAKE_FILES = _gauge("lake_files", "The files of the lake's current version", "role")
LAKE_LAG = _gauge("lake_lag_seconds", "The age of the last moment whose rows are all known to be in the lake", "role")
SUBSCRIBERS = _gauge("subscribers", "Open live streams", "role")
RESPONSES = _counter("http_responses", "The server's answers, by status", "status")
TENANT_EVENTS = _counter("tenant_events", "Rows stored", "tenant")
TENANT_TOKENS = _counter("tenant_tokens", "Tokens of model calls, input and output", "tenant", "direction")
TENANT_COST = _counter("tenant_cost_usd", "Their price as they were stored", "tenant")
TENANT_SKIPPED_CALLS = _counter("tenant_skipped_calls", "Calls that the sink has not priced, to keep up", "tenant")

for _outcome in ("in", "stamped", "duplicate", "dead_lettered", "stored"):
    EVENTS.labels(_outcome)  # so that each series shows 0 before its first event

_tenants: set[str] = set()


def tenant_label(tenant_id: str) -> str:
    """Return the label for a tenant: its id if it is among the first hundred that this worker met, else "(other)"."""
    if len(_tenants) < _MAX_TENANTS:
        _tenants.add(tenant_id)
    return tenant_id if tenant_id in _tenants else "(other)"


def count(outcome: str, events: int, size_bytes: int) -> None:
    """Add a number of events, and the total size of their records, to the counters for an outcome."""
    EVENTS.labels(outcome).inc(events)
    BYTES.labels(outcome).inc(size_bytes)


def lag_metrics(lags: Mapping[str, tuple[int, float]] | None) -> Iterator[Metric]:
    """Yield the metrics for each stage's lag in events and seconds. `lags` is None if it could not be measured.

    A server measures the lag for each scrape, so that it goes on rising while a worker is dead.
    """
    yield GaugeMetricFamily("turnlog_lag_known", "1 if Kafka and Postgres both answered", lags is not None)
    events = GaugeMetricFamily("turnlog_lag_events", "Events that a stage has still to process", labels=["stage"])
    seconds = GaugeMetricFamily("turnlog_lag_seconds", "How long the oldest of them has been known", labels=["stage"])
    for stage, (count, age_s) in (lags or {}).items():
        events.add_metric([stage], count)
        seconds.add_metric([stage], age_s)
    yield events
    yield seconds


def writer_metrics(written: int, delivered: int, lost: int, queued: int, spool_bytes: int) -> Iterator[Metric]:
    """Yield a writer's metrics, for the registry of the application that holds the writer."""
    events = CounterMetricFamily("turnlog_writer_events", "Events written, delivered and lost", labels=["outcome"])
    for outcome, number in {"written": written, "delivered": delivered, "lost": lost}.items():
        events.add_metric([outcome], number)
    yield events
    yield GaugeMetricFamily("turnlog_writer_queued_events", "Events that are in memory only", queued)
    yield GaugeMetricFamily("turnlog_writer_spool_bytes", "The size of the spool on this machine's disk", spool_bytes)
