"""The route that takes OpenTelemetry traces in, as OTLP over HTTP."""

import io
from typing import Any, NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from turnlog.producers.delivery.packing import PackedEvent
from turnlog.producers.importers.json_stream import only_object_in
from turnlog.producers.importers.otlp import events_by_span
from turnlog.schemas import InvalidEventError
from turnlog.server.callers import CanWrite
from turnlog.server.errors import PROTOBUF, json_response, media_type_of
from turnlog.server.routes.bodies import MAX_BATCH, Meter, parsed_body

_PROBLEMS_SHOWN = 10

router = APIRouter(tags=["in"])

_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "properties": {"resourceSpans": {"type": "array", "items": {"type": "object"}}},
            }
        },
        PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
    },
}


class _Export(NamedTuple):
    records: list[PackedEvent]
    problems: list[str]


@router.post("/v1/traces", openapi_extra={"requestBody": _BODY})
async def post_traces(request: Request, caller: CanWrite) -> Response:
    """Take an OTLP export request, in protobuf or JSON. Each trace becomes a chat, whose id is the trace id.

    The server answers once Kafka has acknowledged the spans. `partialSuccess` counts those that were rejected, and
    gives the first reasons. Sending a span again stores nothing new.
    """
    media_type = media_type_of(request)
    if media_type not in (PROTOBUF, "application/json"):
        raise HTTPException(415, f"the Content-Type must be {PROTOBUF} or application/json")
    publisher = caller.parts.publisher

    def parse(content: bytes, meter: Meter) -> _Export:
        export = _Export(records=[], problems=[])
        try:
            decoded = _from_protobuf(content, meter) if media_type == PROTOBUF else only_object_in(io.BytesIO(content))
            for events in events_by_span(decoded, caller.tenant.id):
                meter.count("spans")
                try:
                    if isinstance(events, InvalidEventError):
                        raise events
                    export.records.extend([publisher.prepare(event) for event in events])
                except InvalidEventError as error:
                    export.problems.append(str(error))
        except (InvalidEventError, DecodeError) as error:
            raise HTTPException(400, f"the body is not an OTLP export request: {error}") from None
        return export

    async with parsed_body(request, caller.tenant, parse) as export:
        await publisher.publish(export.records, is_flooding=caller.tenant.allowance.is_flooding)
    answer = ExportTraceServiceResponse()
    if export.problems:
        answer.partial_success.rejected_spans = len(export.problems)
        message = "; ".join(export.problems[:_PROBLEMS_SHOWN])
        answer.partial_success.error_message = message.encode(errors="replace").decode()
    if media_type == PROTOBUF:
        return Response(answer.SerializeToString(), media_type=PROTOBUF)
    return json_response(MessageToDict(answer))


def _from_protobuf(content: bytes, meter: Meter) -> dict[str, Any]:
    message = ExportTraceServiceRequest.FromString(content)
    # A body that is far too large is refused before the conversion, which is the slow part.
    groups = [group for batch in message.resource_spans for group in batch.scope_spans]
    span_count = sum(len(group.spans) for group in groups)
    if len(groups) + span_count > 2 * MAX_BATCH:
        meter.items = MAX_BATCH
        meter.count("spans")
    return dict(MessageToDict(message))
