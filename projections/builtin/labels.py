"""The labels that a row gives its chat, and how they are laid over the chat's earlier ones."""

from typing import Any

from turnlog.conversations.spans import session_in
from turnlog.conversations.spans.labels import labels_in
from turnlog.projections.fields import State, identifier, mapping
from turnlog.schemas import Row
from turnlog.schemas.labels import MAX_TAGS, Labels
from turnlog.schemas.limits import OFFLOAD_ABOVE_BYTES
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.payloads.json_text import from_json, size_in_bytes
from turnlog.schemas.payloads.offloading import REFERENCE_PREFIX, split
from turnlog.schemas.records.event import is_id


def note_labels(state: State, row: Row) -> None:
    """Take the labels in the payload of a `session.labelled` row or of a span into a summary."""
    labels = _inline_payload(row)
    if row.event_type == SPAN:
        attributes = mapping(labels.get("attributes"))
        resource = mapping(labels.get("resource"))
        labels = mapping(labels.get("labels")) or labels_in(attributes, resource)
        # Release 0.1.0 knew fewer names for the session, and so left it out of some rows.
        if not row.session_id and (session_id := _label(session_in(attributes, resource))):
            state["sessionId"] = session_id
    if user_id := _label(labels.get("userId")):
        state["userId"] = user_id
    for name, given in mapping(labels.get("tags")).items():
        if is_id(name) and (value := _label(given)):
            tags = state.setdefault("tags", {})
            if name in tags or len(tags) < MAX_TAGS:
                tags[name] = value


def labels_of(row: Row) -> Labels:
    """Return the labels that one `session.labelled` row or span gives its chat."""
    state: State = {"sessionId": row.session_id}
    note_labels(state, row)
    return Labels(state.get("userId"), state["sessionId"], state.get("tags", {}))


def _label(value: object) -> str | None:
    """Return a value as a label, or None if it cannot be one. An application's ids are often integers."""
    text = identifier(value) or ""
    return text if is_id(text) and not text.startswith(REFERENCE_PREFIX) else None


def _inline_payload(row: Row) -> dict[str, Any]:
    """Return the part of the payload that offloading leaves in the row.

    The projector sees no more than that. Since no fold reads more either, labels never defer a summary.
    """
    if row.offloaded:
        return mapping(from_json(row.payload_json))
    if size_in_bytes(row.payload_json) > OFFLOAD_ABOVE_BYTES:
        return mapping(from_json(split(row.payload_json).payload_json))
    return row.payload
