from collections import Counter

from turnlog.projections import fold, hydrate_from_events, run_state
from turnlog.schemas import Row
from turnlog.schemas.run_events import PAYLOAD_TYPES

USAGE = {"inputTokens": 800, "outputTokens": 120}
EVENTS = [
    ("WorkflowVersionRegistered", {"workflowVersionId": "v1"}),
    ("RunStarted", {}),
    ("harness.model.responded", {"callId": "m1", "response": {"text": "Planning", "usage": USAGE}}),
    ("harness.tool_call.started", {"callId": "c1", "toolName": "start_workflow", "args": {"subRunId": "run_def"}}),
    ("harness.tool_call.succeeded", {"callId": "c1", "result": {"runId": "run_def"}, "durationMs": 4200}),
    ("harness.tool_call.started", {"callId": "c2", "toolName": "status", "args": {}}),
    ("harness.tool_call.succeeded", {"callId": "c2", "result": {"runId": "not ours"}}),
    ("ParallelGroupStarted", {"groupId": "g"}),
    ("ParallelBranchScheduled", {"groupId": "g", "branchId": "a"}),
    ("ParallelBranchFailed", {"groupId": "g", "branchId": "b"}),
    ("StepScheduled", {"stepPath": "g.a"}),
    ("StepAttemptStarted", {"stepPath": "g.a"}),
    ("harness.model.responded", {"callId": "m1", "stepPath": "g.a", "response": {"usage": USAGE}}),
    ("StepFailed", {"stepPath": "g.a", "error": {"message": "no"}}),
    ("StepAttemptStarted", {"stepPath": "g.a"}),
    ("StepCompleted", {"stepPath": "g.a", "outputRef": "artifact://out", "artifactRefs": ["artifact://in"]}),
    ("ParallelBranchCompleted", {"groupId": "g", "branchId": "a"}),
    ("ParallelGroupFailed", {"groupId": "g"}),
    ("harness.session.completed", {"usage": {"inputTokens": 1600, "outputTokens": 240}}),
    ("OuterLoopCycleCompleted", {"outerLoopId": "o", "cycleNumber": 1, "supervise": {"kind": "done"}}),
    ("RunCompleted", {"output": 7}),
]
ROWS = [Row.of(event_type, payload, number) for number, (event_type, payload) in enumerate(EVENTS, 1)]


def test_the_state_of_a_run_that_another_producer_wrote():
    state = fold(run_state, ROWS).state
    step = state["steps"]["g.a"]
    assert (state["status"], state["output"], state["workflowVersionId"]) == ("completed", 7, "v1")
    assert [(each["attempt"], each["status"]) for each in step["attempts"]] == [(1, "failed"), (2, "completed")]
    assert (step["status"], step["error"], state["artifacts"]) == (
        "completed",
        None,
        ["artifact://out", "artifact://in"],
    )
    assert [usage["inputTokens"] for usage in (step["usage"], state["unattributedUsage"], state["usage"])] == [
        800,
        800,
        1600,
    ]
    assert [(each["status"], each["branches"]) for each in state["parallelGroups"]] == [
        ("failed", {"a": "completed", "b": "failed"})
    ]
    assert [each["supervise"] for each in state["cycles"]] == [{"kind": "done"}]
    assert [(each["runId"], each["status"]) for each in state["subRuns"]] == [("run_def", "completed")]


def test_a_run_hydrates_like_any_chat():
    state = hydrate_from_events(ROWS)
    assert [message["content"] for message in state.messages] == ["Planning"]
    assert [(call["toolName"], call["status"], call["durationMs"]) for call in state.tool_calls] == [
        ("start_workflow", "completed", 4200),
        ("status", "completed", None),
    ]


def test_every_workflow_and_harness_event_has_a_type():
    assert Counter(name.startswith("harness.") for name in PAYLOAD_TYPES) == {False: 20, True: 11}
