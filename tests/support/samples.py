"""Events, and strategies that make them."""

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
    return replace(
        Event("acme", "c1", id, "note", 1_700_000_000_000_000, "info", "system", {}, payload_json), **changes
    )


def nested(depth):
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
    ids,
    ids,
    ids,
    ids,
    st.integers(-(2**55), 2**57),
    st.sampled_from(["info", "warning", "error", "audit"]),
    st.sampled_from(["user", "system", "subagent", "guest"]),
    st.dictionaries(st.sampled_from(["session_id", "job_id", "domain"]), ids),
    payloads.map(to_json),
)
