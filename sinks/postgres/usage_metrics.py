"""The metrics of the rows that the sink has stored."""

import logging
import time
from collections import Counter, OrderedDict

from turnlog.projections.cost.pricing.price_file import price_book
from turnlog.projections.cost.usage import ModelCall, model_call
from turnlog.runtime import Settings, metrics
from turnlog.runtime.allowances import Allowances
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN, is_made_from_a_span
from turnlog.schemas.meanings.spend import CALL_TYPES
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.times import now_us, to_datetime

# An older event was imported, and says nothing about the pipeline.
_MAX_LATENCY_S = 3600
_LATENCY_SAMPLES_PER_BATCH = 8
_REMEMBERED_MARKS = 30_000
# The account of all tenants together. No tenant's label is empty.
_EVERYONE = ""

log = logging.getLogger(__name__)


class UsageMetrics:
    """Counts each tenant's events, tokens and cost, and samples the time from an event's writing to its row."""

    def __init__(self, settings: Settings) -> None:
        # A user's file is checked now. The built-in prices, which are slow to load, wait for the first call.
        self._prices = price_book(settings.price_file) if settings.price_file else None
        self._recent: OrderedDict[int, None] = OrderedDict()
        """The hashes of the latest calls' marks. The marks themselves can be as large as an event."""
        # A model that is new to the price book takes far longer to look up than its row takes to store.
        self._lookup_seconds = Allowances(per_second=0.002, saved=0.1)
        self._all_lookup_seconds = Allowances(per_second=0.02, saved=0.5)

    def note(self, rows: RowColumns) -> None:
        """Update the metrics for a batch of rows that has been committed."""
        for tenant_id, count in Counter(rows.tenant_ids).items():
            metrics.TENANT_EVENTS.labels(metrics.tenant_label(tenant_id)).inc(count)
        for place, event_type in enumerate(rows.event_types):
            if event_type in CALL_TYPES:
                try:
                    self._note_call(Row.from_record(rows.record_at(place)))
                except Exception as error:
                    log.warning("the metrics leave out the call in %r: %s", rows.ids[place], type(error).__name__)
        stride = len(rows) // _LATENCY_SAMPLES_PER_BATCH + 1
        for created_at_us in rows.created_at_us[::stride]:
            latency_s = (now_us() - created_at_us) / 1e6
            if 0 <= latency_s < _MAX_LATENCY_S:
                metrics.END_TO_END.observe(latency_s)

    def _note_call(self, row: Row) -> None:
        call = _call_in(row)
        if not call or call.problem or self._is_repeat(row, call):
            return
        tenant = metrics.tenant_label(row.tenant_id)
        metrics.TENANT_TOKENS.labels(tenant, "input").inc(call.tokens.input)
        metrics.TENANT_TOKENS.labels(tenant, "output").inc(call.tokens.output)
        if not self._prices:
            self._prices = price_book(None)
        is_new = not self._prices.has_looked_up(call)
        if is_new and (self._lookup_seconds.is_spent(tenant) or self._all_lookup_seconds.is_spent(_EVERYONE)):
            metrics.TENANT_SKIPPED_CALLS.labels(tenant).inc()
            return
        started_at = time.thread_time()
        quote = self._prices.quote(call, to_datetime(row.created_at_us))
        if is_new:
            spent_s = time.thread_time() - started_at
            self._lookup_seconds.charge(tenant, spent_s)
            self._all_lookup_seconds.charge(_EVERYONE, spent_s)
        metrics.TENANT_COST.labels(tenant).inc(float(quote.cost or 0))

    def _is_repeat(self, row: Row, call: ModelCall) -> bool:
        """Remember a call, and tell whether its span repeats a recent one.

        A counter cannot take back what proves to be a repeat, so the rules are simpler than a report's. A response id
        counts once, equal usage without one counts once in a trace, and a total only in a trace without calls so far.
        """
        by_response = (row.tenant_id, call.response_id, call.tokens.input, call.tokens.output)
        if row.event_type != SPAN:
            if call.response_id:
                self._remember(by_response)
            return False
        trace = (row.tenant_id, row.chat_id)
        by_usage = (trace, call.tokens.input, call.tokens.output)
        if call.is_total:
            is_repeat = hash(trace) in self._recent or not call.model
        elif call.response_id:
            is_repeat = hash(by_response) in self._recent
        else:
            is_repeat = hash(by_usage) in self._recent
        for mark in (trace, by_usage, by_response):
            self._remember(mark)
        return is_repeat

    def _remember(self, mark: object) -> None:
        key = hash(mark)
        self._recent[key] = None
        self._recent.move_to_end(key)
        if len(self._recent) > _REMEMBERED_MARKS:
            self._recent.popitem(last=False)


def _call_in(row: Row) -> ModelCall | None:
    """Return the call that a row records. A span's is what the importer has read, since the rest may be offloaded."""
    if row.event_type != SPAN:
        return None if is_made_from_a_span(row) else model_call(row)
    summary = row.payload
    if not summary.get("usage"):
        return None
    call = {name: summary.get(name) for name in ("model", "responseId", "totalOf")}
    return model_call(Row.of(MODEL_RESPONDED, call | {"response": {"usage": summary["usage"]}}))
