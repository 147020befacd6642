"""This module holds sample events, and the Hypothesis strategies that make more."""

from hypothesis import strategies as st
from msgspec.structs import replace

from turnlog.schemas import Event
from turnlog.schemas.payloads.json_text import to_json

# Each is a whole payload, as text.
AWKWARD_PAYLOADS = [
    r'{"x":"a\u0000b"}',
    r'{"a\u0000b":1}',
    r'{"x":"\ud83e"}',
    r'{"x":"\\u0000"}',
    '{"x":"🦆"}',
    '{"x":10.0}',
    '{"x":-0.0}',
    '{"x":1e-7}',
    '{"x":340282366920938463463374607431768211455}',
]


def event(id="e1", payload_json="{}", **changes):
    """Return a plain event of the tenant "acme" and the chat "c1", with any fields changed. It is not checked."""
    plain = Event(
        tenant_id="acme",
        chat_id="c1",
        id=id,
        event_type="note",
        created_at_us=1_700_000_000_000_000,
        severity="info",
        actor_type="system",
        attributes={},
        payload_json=payload_json,
    )
    return replace(plain, **changes)


def nested(depth):
    """Return the JSON text of an object that is `depth` levels deep."""
    return '{"a":' * (depth - 1) + "{}" + "}" * (depth - 1)


any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from('\0\\u"\ud83e'), max_size=8)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)
payloads = st.dictionaries(any_text, json_values, max_size=3)
ids = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1, max_size=12)
events = st.builds(
    Event,
    tenant_id=ids,
    chat_id=ids,
    id=ids,
    event_type=ids,
    created_at_us=st.integers(-(2**55), 2**57),
    severity=st.sampled_from(["info", "warning", "error", "audit"]),
    actor_type=st.sampled_from(["user", "system", "subagent", "guest"]),
    attributes=st.dictionaries(st.sampled_from(["session_id", "job_id", "domain"]), ids),
    payload_json=payloads.map(to_json),
)
