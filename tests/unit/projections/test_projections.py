import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.samples import json_values
from turnlog import projections
from turnlog.processors.projector.chat_update import ProjectionUpdate
from turnlog.projections import (
    BUILT_IN,
    ContentLedger,
    Projection,
    ProjectionError,
    create_job_projection,
    fold,
    hydrate_from_events,
    replay_content_events,
)
from turnlog.schemas import Row
from turnlog.schemas.meanings.vocabulary import domain_and_kind
from turnlog.schemas.payloads.json_text import from_json, to_json

TYPES = sorted({each.replace("*", "shop") for projection in BUILT_IN for each in projection.types} | {"unknown.type"})
FIELDS = [
    *("messageId", "content", "role", "delta", "keepChars", "reason", "toolName", "args", "result", "error"),
    *("interruptId", "decision", "duration_ms", "parentSubagentId", "exportId", "cardId", "config", "s3_key"),
    *("mime_type", "consumed_at", "turnId", "jobId", "stepPath", "attempt", "callId", "response", "groupId"),
    *("branchId", "artifactRefs", "outputRef", "cycleNumber", "model", "callKey"),
]
few_ids = st.sampled_from(["a", "b", None])
shaped = st.dictionaries(st.sampled_from(["subRunId", "runId", "usage", "text"]), json_values)


@st.composite
def chats(draw):
    """Rows of the known types in any order, whose fields are missing, right or of any other type."""
    family = draw(st.sampled_from(BUILT_IN)).types
    types = st.sampled_from([each.replace("*", "shop") for each in family]) | st.sampled_from(TYPES)
    usual = st.fixed_dictionaries(dict.fromkeys(FIELDS, few_ids))
    odd = st.dictionaries(st.sampled_from(FIELDS), json_values | shaped, max_size=3)
    drafts = draw(st.lists(st.tuples(types, usual, odd, few_ids), max_size=10))
    return [
        Row.of(event_type, fields | changes, number, tool_call_id=id, job_id=id, subagent_id=id, created_at_us=number)
        for number, (event_type, fields, changes, id) in enumerate(drafts, 1)
    ]


def rows_of(*events):
    return [
        Row.of(event_type, payload, number, **dict(*fields))
        for number, (event_type, payload, *fields) in enumerate(events, 1)
    ]


def pick(states, *fields):
    return [tuple(state[field] for field in fields) for state in states]


def live_records(projection, batches):
    """As the projector does it, with every entity passing through its stored form between batches."""
    stored = {}
    for batch in batches:
        update = ProjectionUpdate(projection, ("t", "c"), 1, 0, stored.get)
        update.apply(row for row in batch if projection.reads(row.event_type))
        stored |= {record.key: record for record in update.records()}
    return stored


@given(chats())
def test_folds_are_total_and_pure(rows):
    first = to_json(hydrate_from_events(rows))
    assert to_json(hydrate_from_events(rows)) == first
    assert [to_json(row.payload) for row in rows] == [to_json(from_json(row.payload_json)) for row in rows]


@given(chats(), st.data())
def test_folding_in_any_split_with_replays_equals_folding_at_once(rows, data):
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(rows)), max_size=4))), len(rows)]
    batches = [rows[data.draw(st.integers(0, start)) : end] for start, end in itertools.pairwise(cuts)]
    for projection in BUILT_IN:
        states = {key: from_json(record.state_json) for key, record in live_records(projection, batches).items()}
        assert to_json(projection.result(states)) == to_json(fold(projection, rows).state)


@given(chats())
def test_plugin_rows_fold_alike_with_and_without_domain_and_kind(rows):
    named = [
        replace(row, domain=pair[0], kind=pair[1]) if (pair := domain_and_kind(row.event_type)) else row for row in rows
    ]
    assert hydrate_from_events(named) == hydrate_from_events(rows)


def test_interrupts_stay_in_arrival_order_and_the_first_ending_wins():
    rows = rows_of(
        *(("interrupt.requested", {"interruptId": each}) for each in "cab"),
        ("interrupt.resolved", {"interruptId": "a", "decision": "deny"}),
        ("interrupt.resolved", {"interruptId": "a", "decision": "approve"}),
        ("interrupt.timeout", {"interruptId": "b"}),
        ("interrupt.requested", {"interruptId": "b"}),
    )
    result = fold(projections.interrupts, rows)
    expected = [("c", "pending", None), ("a", "resolved", "deny"), ("b", "timeout", "timeout")]
    assert pick(result.state, "interruptId", "status", "decision") == expected
    assert (result.rows_processed, result.projection) == (7, "interrupts")


def test_subagents_form_a_tree_even_with_a_cycle_or_a_long_line():
    def spawned(*pairs):
        return rows_of(
            *(("subagent.spawned", {"parentSubagentId": parent}, {"subagent_id": id}) for id, parent in pairs)
        )

    def shape(nodes):
        return {node["subagentId"]: shape(node["children"]) for node in nodes}

    rows = spawned(("child", "root"), ("root", None), ("grandchild", "child"), ("x", "y"), ("y", "x"), ("z", "z"))
    assert shape(fold(projections.subagents, rows).state) == {
        "root": {"child": {"grandchild": {}}},
        "x": {"y": {}},
        "z": {},
    }
    line = spawned(*((f"s{n}", f"s{n - 1}") for n in range(2000)))
    assert to_json(fold(projections.subagents, line).state).count('"subagentId"') == 2000


@pytest.mark.parametrize(
    ("events", "content", "status"),
    [
        ([], "Hello world", "streaming"),
        ([("content.reset", {}), ("content.delta", {"delta": "Hi"})], "Hi", "streaming"),
        ([("stream.truncated", {"keepChars": 5}), ("content.delta", {"delta": "!"})], "Hello", "truncated"),
        ([("message.assistant", {}), ("content.delta", {"delta": "!"})], "Hello world", "complete"),
        ([("message.assistant", {"content": "A"}), ("content.correction", {"content": "B"})], "B", "complete"),
        ([("content.correction", {"content": "B"}), ("message.assistant", {"content": "A"})], "B", "complete"),
    ],
)
def test_a_message_is_what_its_reader_saw(events, content, status):
    events = [("content.delta", {"delta": "Hello "}), ("content.delta", {"delta": "world"}), *events]
    replayed = replay_content_events(rows_of(*((name, payload | {"messageId": "m"}) for name, payload in events)))
    assert (replayed.content, pick(replayed.messages, "messageId", "status")) == (content, [("m", status)])


def test_a_ledger_can_be_driven_by_hand():
    ledger = ContentLedger()
    ledger.delta("wrong")
    before = ledger.materialize()
    ledger.reset(), ledger.delta("right"), ledger.delta(" away"), ledger.truncate(5)
    assert (before.messages[0]["content"], ledger.materialize().content) == ("wrong", "right")


def test_the_session_state():
    def call(id):
        return {"tool_call_id": id}

    state = hydrate_from_events(
        rows_of(
            ("session.created", {"config": {"model": "a", "temperature": 0}}),
            ("message.added", {"messageId": "q1", "content": "Hi"}, {"actor_type": "user"}),
            ("tool.started", {"toolName": "search", "args": {"q": 1}}, call("t1")),
            ("tool.failed", {"error": "busy"}, call("t1")),
            ("tool.retried", {}, call("t1")),
            ("tool.completed", {"result": 7}, call("t1") | {"duration_ms": 3.5}),
            ("message.user", {"messageId": "q2", "content": "More"}),
            ("tool.started", {"toolName": "read"}, call("t2")),
            ("tool.started", {"toolName": "read", "turnId": "mine"}, call("t3")),
            ("job.started", {}, {"job_id": "j1"}),
            ("domain.shop.job.timeout", {"duration_ms": 9}, {"job_id": "j2"}),
            ("export.queued", {"exportId": "e"}),
            ("export.completed", {"exportId": "e", "url": "u"}),
            ("canvas.user_created", {"cardId": "k", "title": "T"}),
            ("config.updated", {"config": {"model": "b"}}),
        )
    )
    assert pick(state.messages, "role", "content", "turnId") == [("user", "Hi", "q1"), ("user", "More", "q2")]
    assert pick(state.tool_calls[:1], "status", "result", "error", "retries", "durationMs", "turnId") == [
        ("completed", 7, None, 1, 3.5, "q1")
    ]
    assert pick(state.pending_tool_calls, "toolCallId", "turnId") == [("t2", "q2"), ("t3", "mine")]
    assert pick(state.pending_jobs, "jobId") == [("j1",)]
    assert pick(state.completed_jobs, "jobId", "status", "domain", "durationMs") == [("j2", "timeout", "shop", 9)]
    assert (state.exports[0]["status"], state.exports[0]["outcome"]["url"]) == ("completed", "u")
    assert (state.user_cards[0]["card"]["title"], state.config) == ("T", {"model": "b", "temperature": 0})


def test_a_host_can_resolve_its_own_job_events():
    resolvers = {"render.progress": lambda row: {0: "started", 100: "completed"}.get(row.payload["percent"])}
    renders = create_job_projection("renders", resolvers, key=lambda row: row.payload.get("render"))
    rows = rows_of(
        *(("render.progress", {"render": id, "percent": n}) for id, n in [("a", 0), ("b", 0), ("b", 50), ("a", 100)])
    )
    assert pick(fold(renders, rows).state, "jobId", "status") == [("a", "completed"), ("b", "pending")]


def test_artifacts_join_on_their_key_and_always_have_a_mime_type():
    rows = rows_of(
        ("asset.consumed", {"s3_key": "a/b.PDF", "by_surface": "ui-export"}),
        ("asset.offloaded", {"s3_key": "a/b.PDF", "mime_type": ""}),
        ("asset.offloaded", {"s3_key": "c.pdf", "mime_type": "image/png"}),
        ("asset.offloaded", {"s3_key": "pdf"}),
        ("asset.consumed", {"s3_key": "never offloaded"}),
    )
    assert pick(fold(projections.artifacts, rows).state, "mimeType", "consumed", "bySurface") == [
        ("application/pdf", True, "ui-export"),
        ("image/png", False, None),
        ("application/octet-stream", False, None),
    ]


def test_the_summary_follows_approvals_and_runs():
    asked, answered = ("interrupt.requested", {"interruptId": "i"}), ("interrupt.resolved", {"interruptId": "i"})
    rows = rows_of(asked, answered, asked, ("RunFailed", {}))
    states = [fold(projections.summary, rows[:end]).state for end in range(1, 5)]
    assert [state["status"] for state in states] == ["waiting", "active", "active", "failed"]
    assert (states[-1]["events"], states[-1]["errors"], states[-1]["byType"]["interrupt.requested"]) == (4, 1, 2)


def test_any_key_is_storable_and_keeps_entities_apart():
    keys = ["", "a\0b", "\ud83e", "x" * 600, "x" * 601, ("a", 1), 7]
    counter = Projection("counter", int, lambda count, row: count + 1, key=lambda row: keys[row.sequence_number - 1])
    stored = live_records(counter, [rows_of(*[("note", {})] * len(keys))])
    assert [record.state_json for record in stored.values()] == ["1"] * len(keys)
    assert all(0 < len(key.encode()) <= 512 and "\0" not in key for key in stored)


@pytest.mark.parametrize(
    ("reduce", "reason"),
    [
        (lambda state, row: 1 / 0, "raised at row 1: ZeroDivisionError"),
        (lambda state, row: {1: 2}, "not plain JSON"),
        (lambda state, row: object(), "not plain JSON"),
        (lambda state, row: "x" * 2**20, "more than 1,048,576 bytes"),
    ],
)
def test_state_that_cannot_be_kept_is_deferred(reduce, reason):
    first, second = rows_of(("note", {}), ("note", {}))
    [record] = live_records(Projection("odd", dict, reduce), [[first], [second]]).values()
    assert (record.state_json, record.status, record.sequence_number) == ("", "(deferred)", 2)
    assert reason in record.deferred


def test_an_offline_fold_names_the_projection_that_raised():
    with pytest.raises(ProjectionError, match="odd raised at row 1: KeyError"):
        fold(Projection("odd", dict, lambda state, row: state["x"]), rows_of(("note", {})))
