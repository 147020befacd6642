"""Reducing a removed row to a kept row. Each field that stays is named here, so that no other can slip through."""

from msgspec.structs import replace

from turnlog.conversations.fields import Json, object_at, objects_at, text_at
from turnlog.projections.cost.counting import PROCESS_ENDED, is_failure_of_ended_process
from turnlog.projections.cost.disguise import disguised, disguised_event_id
from turnlog.projections.cost.kept import digest_of
from turnlog.projections.cost.pricing.call_time import time_of_call
from turnlog.projections.cost.repeats import SpanLink, link_of
from turnlog.projections.cost.twins import tokens_in
from turnlog.projections.cost.usage import DETAIL_FIELDS, IMPOSSIBLE_USAGE, USAGE_FIELDS, ModelCall, Tokens, model_call
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import SPAN, is_made_from_a_span
from turnlog.schemas.meanings.spend import KEPT_CALL, KEPT_SPAN
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.times import to_microseconds

_COUNTS = frozenset({*USAGE_FIELDS, *DETAIL_FIELDS, "totalTokens", "toolInputTokens", "cacheWrite5mInputTokens"})
_REMOVED = "(removed)"
_REMOVED_WARNING = "The call had a warning, which was removed with its chat."
_UNREADABLE = "the call could not be read when its chat was removed"


def kept_row(row: Row, resolved: Row) -> Row | None:
    """Return what stays of a row of `CALL_TYPES`, or None if it only repeats its span.

    `resolved` has the offloaded values back in place, or is the row itself if they are lost. This never raises: a row
    that cannot be read stays as a call without a price, since no content may make an erasure impossible.
    """
    if is_made_from_a_span(row):
        return None
    try:
        payload = _kept_span(resolved) if row.event_type == SPAN else _kept_call(resolved)
        payload_json = to_json(payload | {"digest": digest_of(row)})
    except Exception:
        payload_json = to_json(_unreadable(row))
    return Row(
        tenant_id=row.tenant_id,
        chat_id=row.chat_id,
        sequence_number=row.sequence_number,
        prev_hash=b"",
        row_hash=b"",
        id=disguised_event_id(row.id),
        event_type=KEPT_SPAN if row.event_type == SPAN else KEPT_CALL,
        created_at_us=row.created_at_us,
        severity="info",
        actor_type="system",
        payload_json=payload_json,
        session_id=row.session_id,  # Postgres has put a digest in its place
    )


def _unreadable(row: Row) -> Json:
    if row.event_type == SPAN:
        call = _span_call({"noUsage": _UNREADABLE})
        return {"link": SpanLink(row.created_at_us, row.created_at_us, call=call)}
    unpriced = ModelCall(None, None, None, Tokens(), _UNREADABLE, has_usage=False)
    return {"atUs": row.created_at_us, "calls": [_facts(unpriced)]}


def _kept_call(row: Row) -> Json:
    """Return the call as it is priced, and beside it the fields by which its twins and its end are found."""
    payload = {name: value for name, value in row.payload.items() if name != "noUsage"}
    if text_at(payload, "warning"):
        payload["warning"] = _REMOVED_WARNING
    call = model_call(Row.of(row.event_type, payload))
    input_tokens, output_tokens = tokens_in(payload)
    kept = {
        "atUs": to_microseconds(time_of_call(row)),
        "calls": [_facts(each) for each in (call, *call.consulted)] if call else [],
        "response": {"usage": {"inputTokens": input_tokens, "outputTokens": output_tokens}},
        "responseId": disguised(text_at(payload, "responseId")),
        "callId": disguised(text_at(payload, "callId")),
    }
    if is_failure_of_ended_process(row):
        kept["error"] = {"causeCode": PROCESS_ENDED}
    return kept


def _facts(call: ModelCall) -> Json:
    return {
        "provider": call.provider,
        "model": call.model,
        "requested_model": call.requested_model,
        "server": _server(call.server),
        "service_tier": call.service_tier,
        "tokens": list(call.tokens),
        "details": dict(call.details),
        "calls": call.calls,
        "is_total": call.is_total,
        "has_usage": call.has_usage,
        # These sentences quote the usage, a note only after its colon.
        "problem": IMPOSSIBLE_USAGE if call.problem and call.has_usage else call.problem,
        "notes": [f"{note.partition(': ')[0]}: {_REMOVED}." if ": " in note else note for note in call.notes],
    }


def _kept_span(row: Row) -> Json:
    link = link_of(row)
    if row.offloaded and object_at(row.payload, "usage"):
        # The attributes are lost, but the importer has written what it read from them beside them.
        summary = {name: row.payload.get(name) for name in ("model", "responseId", "totalOf")}
        link = replace(link, call=summary | {"response": {"usage": row.payload["usage"]}})
    counter = link.crew_counter
    kept = SpanLink(
        start_us=link.start_us,
        end_us=link.end_us,
        parent_span_id=link.parent_span_id and disguised_event_id(link.parent_span_id),
        runs_a_tool=link.runs_a_tool,
        call=link.call and _span_call(link.call),
        scope=disguised(link.scope),
        ends_a_stream=link.ends_a_stream,
        crew_model=link.crew_model,
        crew_counter=counter and replace(counter, agent_keys=[disguised(key) for key in counter.agent_keys]),
    )
    return {"link": kept}


def _span_call(call: Json) -> Json:
    """Return a span's call in the form in which twins are merged. Its warnings are turnlog's own sentences."""
    model: Json = {name: text_at(call, f"model.{name}") or None for name in ("provider", "modelId", "requestedModelId")}
    model["server"] = _server(text_at(call, "model.server"))
    kept = {
        "model": model,
        "responseId": disguised(text_at(call, "responseId")) or None,
        "response": {"usage": _usage(object_at(call, "response.usage")) or None},
    }
    if isinstance(call.get("totalOf"), int):
        kept["totalOf"] = call["totalOf"]
    return kept | {name: call[name] for name in ("warning", "noUsage") if name in call}


def _usage(usage: Json) -> Json:
    kept = _counts(usage)
    if tier := text_at(usage, "serviceTier"):
        kept["serviceTier"] = tier
    if usage.get("unknown"):
        kept["unknown"] = {_REMOVED: 1}
    if others := objects_at(usage, "otherModels"):
        kept["otherModels"] = [
            {"modelId": text_at(each, "modelId") or None, "usage": _counts(object_at(each, "usage"))} for each in others
        ]
    return kept


def _counts(usage: Json) -> Json:
    """Return the known counts. What stands where a count belongs stays impossible, but loses its text."""
    known = {name: count for name, count in usage.items() if name in _COUNTS}
    return {name: count if isinstance(count, int | float | None) else _REMOVED for name, count in known.items()}


def _server(server: str | None) -> str | None:
    if not server:
        return None
    from turnlog.projections.cost.pricing.models import plainest_address  # the prices are slow to load

    return plainest_address(server)
