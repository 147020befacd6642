"""Pages of whole things equal the fold, in both directions, at any position, wherever the projector is."""

import random
import uuid
from contextlib import closing
from functools import partial

import msgspec
import pytest

from support.api import Api, new_key
from support.page_counts import PageCounter
from support.stacks import eventually
from turnlog.projections.large_values import UNKNOWN_KEY
from turnlog.projections.views.entries import entries_of
from turnlog.readers import EventLog
from turnlog.readers.queries.selection import Selection
from turnlog.readers.views import source as source_module
from turnlog.readers.views.conversation import conversation_page
from turnlog.readers.views.overview import overview_of
from turnlog.readers.views.pages import Wanted
from turnlog.readers.views.source import ChatSource
from turnlog.readers.views.tree import tree_page
from turnlog.replay import Runs, RunSuspended
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas.records.entity import DEFERRED_STATUS

TENANT = f"view-reads-{uuid.uuid4().hex[:8]}"
ROWS = 400


def event(event_type, **payload):
    return {"type": event_type, "payload": payload}


def tangled_events():
    """Yield events whose messages, steps and calls overlap, and are now and then touched again much later."""
    chance = random.Random(7)
    for number in range(ROWS):
        recent = chance.randint(0, number // 20) if chance.random() < 0.15 else number // 20
        name = f"n{recent}"
        yield chance.choice(
            [
                *[event("content.delta", messageId=name, delta=f"{number} ")] * 5,
                event("stream.truncated", messageId=name, keepChars=5),
                event("content.correction", messageId=name, content=f"corrected at {number}"),
                event("message.user", content=f"question {number}"),
                event(chance.choice(["tool.started", "tool.failed", "tool.retried"]), toolCallId=name, toolName="t"),
                event(chance.choice(["interrupt.requested", "interrupt.resolved"]), interruptId=name),
                *[event(chance.choice(["StepAttemptStarted", "StepFailed", "StepCompleted"]), stepPath=name)] * 2,
                event("harness.model.called", callId=name, stepPath=name),
                event("harness.model.responded", callId=name, stepPath=name, response={"text": "hello"}),
                event("harness.sleep.started", operationId=f"s{number}", seconds=1),
                event("harness.sleep.ended", operationId=f"s{number - chance.randint(1, 9)}"),
            ]
        )


class Counting:
    """A database that counts the rows that it returns."""

    def __init__(self, database):
        self._database = database
        self.rows = 0

    def fetch(self, *arguments, **options):
        found = self._database.fetch(*arguments, **options)
        self.rows += len(found)
        return found

    def __getattr__(self, name):
        return getattr(self._database, name)


@pytest.fixture(scope="module")
def shared(stack, http_url):
    with Api(http_url, new_key(stack, TENANT)) as api, closing(Database(stack.settings)) as database:
        counting = Counting(database)
        with EventLog(TENANT, settings=stack.settings, database=counting) as log:
            yield api, log, Selection(counting, TENANT)


def project(api, chat, events):
    """Store the events, and wait until the live table has them all."""
    api.store(chat, *events, event("message.user", content="the end"), event("StepScheduled", stepPath="end"))
    for name in ("summary", "messages", "run"):
        eventually(lambda name=name: latest(api, chat, name) > len(events))


def latest(api, chat, name):
    found = api.read(f"/v1/projections/{name}", chat=chat, limit=1000)["entities"]
    return max((each["sequenceNumber"] for each in found), default=0)


def has_entities(stack, chat, name, count):
    query = "SELECT count(*) FROM turnlog_entities WHERE (tenant_id, chat_id, projection) = (%s, %s, %s)"
    [(found,)] = stack.sql(query, TENANT, chat, name)
    return found >= count


def walked(read, *, backwards):
    things = []
    wanted = Wanted(25) if backwards else Wanted(25, after=0)
    while True:
        page = read(wanted)
        things = page["things"] + things if backwards else things + page["things"]
        cursor = page["earlier" if backwards else "later"]
        if cursor is None:
            return things
        wanted = Wanted(25, before=cursor) if backwards else Wanted(25, after=cursor)


@pytest.mark.parametrize("projected", [ROWS, 150, 0])
def test_pages_equal_the_fold_however_far_the_projector_has_come(stack, shared, monkeypatch, projected):
    api, log, selection = shared
    monkeypatch.setattr(source_module, "_BATCH_ROWS", 30)
    chat = f"tangled-{projected}"
    events = list(tangled_events())
    project(api, f"early-{chat}", events[:projected])
    project(api, chat, events)
    if projected < ROWS:
        # The live table is put back to what it held after that many rows.
        stack.sql("DELETE FROM turnlog_entities WHERE (tenant_id, chat_id) = (%s, %s)", TENANT, chat)
        move = """
            UPDATE turnlog_entities SET chat_id = %s, sequence_number = least(sequence_number, %s)
            WHERE (tenant_id, chat_id) = (%s, %s) AND first_sequence_number <= %s
        """
        stack.sql(move, chat, projected, TENANT, f"early-{chat}", projected)

    for at in (ROWS, 217):
        entries = entries_of(log.hydrate(chat, until=at))
        items = sorted(msgspec.to_builtins(log.timeline(chat, until=at).items), key=lambda item: item["id"])
        assert len(entries) > 30 and {"sleep", "approval", "step", "model", "tool"} <= {each["kind"] for each in items}
        for backwards in (True, False):
            source = ChatSource(log, selection, chat, at)
            told = walked(lambda wanted, source=source: conversation_page(source, wanted), backwards=backwards)
            assert sorted((each["place"], each["id"], each["state"]) for each in told) == sorted(
                (each.sequence_number, each.id, each.state) for each in entries
            )
            tree = walked(lambda wanted, source=source: tree_page(source, wanted), backwards=backwards)
            assert [each.pop("place") for each in tree] == sorted(each["sequenceNumber"] for each in tree)
            assert sorted(tree, key=lambda item: item["id"]) == items


def test_a_page_reads_no_more_of_a_long_chat_than_of_a_short_one(shared):
    api, log, selection = shared
    rows_read = {}
    for length in (1500, 6000):
        chat = f"deltas-{length}"
        project(api, chat, [event("content.delta", messageId=f"m{n // 10}", delta="x") for n in range(length)])
        selection.database.rows = 0
        for wanted in (Wanted(10), Wanted(10, row=400)):
            assert len(conversation_page(ChatSource(log, selection, chat), wanted)["things"]) == 10
        assert tree_page(ChatSource(log, selection, chat), Wanted())["things"] == []
        rows_read[length] = selection.database.rows
    assert 0 < rows_read[6000] <= rows_read[1500]


def test_a_page_names_the_steps_above_it_and_a_full_last_page_has_no_next(shared):
    api, _, _ = shared
    calls = [event("tool.started", toolCallId=f"t{n}", stepPath="a.b") for n in range(4)]
    starts = [event("StepAttemptStarted", stepPath=path) for path in ("a", "a.b")]
    api.store("steps", *starts, *calls, event("StepFailed", stepPath="a.b"))
    page = api.read("/v1/chats/steps/tree", limit=2)
    above = [(each["id"], each["parentId"], each["status"]) for each in page["above"]]
    assert above == [("step:a", None, "running"), ("step:a.b", "step:a", "failed")]
    assert (page["earlier"], page["later"]) == (5, None)
    assert [api.read("/v1/chats/steps/events", limit=limit)["next"] for limit in (6, 7)] == [6, None]
    assert api.get("/v1/chats/steps/tree?after=1&before=3").status_code == 422


def test_a_page_has_all_its_parents_and_does_not_read_the_other_calls_within_them(stack, shared):
    api, log, selection = shared
    paths = [f"outer.branch{number}" for number in range(60)]
    starts = [event("StepAttemptStarted", stepPath=path) for path in ("outer", *paths)]
    ends = [event("StepCompleted", stepPath=path) for path in (*paths, "outer")]
    rows_read = {}
    for length in (1500, 2000):
        calls = [event("harness.tool_call.started", callId=f"c{n}", stepPath=paths[n % 60]) for n in range(length)]
        project(api, f"wide-{length}", [*starts, *calls, *ends])
        for name, count in (("tool-calls", length), ("run", len(ends) + 1)):
            eventually(partial(has_entities, stack, f"wide-{length}", name, count))
        selection.database.rows = 0
        above = tree_page(ChatSource(log, selection, f"wide-{length}"), Wanted(60, before=500))["above"]
        assert [each["name"] for each in above] == ["outer", *paths]
        assert {each["status"] for each in above} == {"completed"}
        rows_read[length] = selection.database.rows
    assert 0 < rows_read[2000] <= rows_read[1500]


def test_a_sleep_without_an_id_is_on_a_page_as_it_is_in_the_fold(shared):
    api, log, _ = shared
    api.store("sleep", event("harness.sleep.started", seconds=1), event("harness.sleep.ended"))
    [item] = log.timeline("sleep").items
    assert [each["status"] for each in api.read("/v1/chats/sleep/tree")["things"]] == [item.status] == ["pending"]


def test_each_approval_of_a_chat_that_only_a_fold_can_tell_is_listed_once(stack, shared):
    api, _, _ = shared
    project(api, "deferred", [event("interrupt.requested", interruptId=name) for name in "abc"])
    # The projector leaves these records once a row's key is in an artifact.
    defer = """
        UPDATE turnlog_entities SET key = replace(key, 'c', ''), state = NULL, status = %s, deferred = %s
        WHERE (tenant_id, chat_id, projection) = (%s, 'deferred', 'interrupts')
    """
    stack.sql(defer, DEFERRED_STATUS, UNKNOWN_KEY, TENANT)
    for limit in (100, 1):
        pages = [api.read("/v1/approvals", limit=limit)]
        while pages[-1]["next"]:
            pages.append(api.read("/v1/approvals", limit=limit, after=pages[-1]["next"]))
        listed = [each for page in pages for each in page["approvals"]]
        assert [each["interruptId"] for each in listed if each["chatId"] == "deferred"] == ["a", "b", "c"]


def test_errors_have_a_next_page_exactly_if_more_follow(shared):
    api, _, _ = shared
    project(api, "errors", [event("tool.failed", toolCallId=name, error="no") for name in "abc"])
    first = api.read("/v1/errors", chat="errors", limit=2)
    assert len(api.read("/v1/errors", chat="errors", after=first["next"] or "")["errors"]) == 1
    assert api.read("/v1/errors", chat="errors", limit=3)["next"] is None


def test_a_prompt_that_continues_others_is_whole(shared):
    api, _, _ = shared

    def asked(said, **more):
        request = {"messages": [{"role": "user", "text": said}], **more}
        return event("harness.model.called", callId=said, promptHash=said, request=request)

    api.store("prompts", asked("a"), asked("aside"), asked("b", continues="a"), asked("c", continues="b"))
    detail = api.read("/v1/chats/prompts/item", row=4)["detail"]
    assert ([message["text"] for message in detail["prompt"]], detail["note"]) == (["a", "b", "c"], None)


def test_a_failed_call_without_a_request_and_a_sleep_without_a_length_are_items(shared):
    api, _, _ = shared
    failed = event("harness.model.failed", model={"modelId": "m"}, error={"message": "busy"})
    api.store("lone", failed, event("harness.sleep.started"))
    items = [api.read("/v1/chats/lone/item", row=row)["item"] for row in (1, 2)]
    shown = [(item["name"], item["status"], item["error"]) for item in items]
    assert shown == [("m", "failed", "busy"), ("sleep", "pending", None)]


def test_a_step_keeps_a_failed_model_call_apart_from_its_retry(writer, log):
    ends = [("failed", {"error": "busy"}), ("responded", {"response": {"text": "ok"}})]
    writer.write("StepAttemptStarted", {"stepPath": "s"}, chat_id="r")
    for end, outcome in ends:
        writer.write("harness.model.called", {"stepPath": "s", "callId": "c"}, chat_id="r")
        last = writer.write(f"harness.model.{end}", {"stepPath": "s", "callId": "c", **outcome}, chat_id="r")
    log.wait_for("r", last)
    assert log.step("r", "s")["modelCalls"] == [outcome for _, outcome in ends]


def test_a_suspended_run_is_waiting_in_its_overview(api, writer, log):
    with pytest.raises(RunSuspended):
        Runs(writer, log).execute("r", lambda run: run.approval("refund", {}))
    assert api.read("/v1/chats/r/overview")["run"]["status"] == "waiting"


def test_the_overview_of_a_long_run_that_has_waited_reads_few_pages(stack, tenant, api, writer, log):
    def agent(run):
        run.approval("refund")
        for _ in range(5000):
            writer.write("note", {"text": "x" * 1000}, chat_id="r")

    runs = Runs(writer, log)
    with pytest.raises(RunSuspended):
        runs.execute("r", agent)
    runs.answer("r", "refund", "approve", by="ann")
    runs.execute("r", agent)
    eventually(lambda: latest(api, "r", "summary") == log.last_sequence_number("r"))
    with closing(PageCounter(stack.settings)) as database:
        counted = EventLog(tenant, settings=stack.settings, database=database)
        assert overview_of(ChatSource(counted, Selection(database, tenant), "r"))["run"]["status"] == "completed"
        assert database.pages < 200  # the notes fill more than 600


def test_the_cost_at_a_position_has_the_sub_runs_that_had_run_by_then(api, writer, log):
    def ask(run):
        response = {"text": "", "usage": {"inputTokens": 10, "outputTokens": 1}}
        run.model_call(lambda: response, provider="openai", model="gpt-4o-mini", messages=["hello"])

    Runs(writer, log).execute("r", lambda run: [ask(run), run.sub_run("inner", ask), ask(run)])
    rows = log.all_events("r")
    ends = [row for row in rows if row.event_type in ("harness.model.responded", "harness.tool_call.succeeded")]
    totals = [api.read("/v1/chats/r/cost", at=row.sequence_number)["total"] for row in ends]
    assert [total["pricedCalls"] for total in totals] == [1, 2, 3]
