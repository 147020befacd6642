"""The examples of today's manual, and those of every released manual, must run on this code.

The tests of one manual share a log and run in the order of this file, since a page reads what earlier pages wrote.
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from functools import cache

import pytest

from support.manual import RELEASED, TODAY, run_in_bash
from support.model_server import ModelServer, model_environment
from support.stacks import eventually, running_stack
from turnlog.producers import EventLogWriter

# Until an example changes, the newest release's examples are today's, and need not run twice.
MANUALS = [TODAY, *(manual for manual in RELEASED if manual.all_examples() != TODAY.all_examples())]

QUERIED_CHAT = "queried"
LABELLED_CALL = [
    ("session.labelled", {"userId": "ann", "tags": {"feature": "triage"}}),
    (
        "harness.model.responded",
        {"model": {"modelId": "gpt-4o"}, "response": {"usage": {"inputTokens": 9, "outputTokens": 2}}},
    ),
]
# The manual's queries ask about the tenant "acme". Each of their conditions has an event here that only it rules out.
QUERIED_EVENTS = [
    ("acme", "tool.failed", {"toolName": "search"}, "call-1"),
    ("acme", "tool.failed", {"toolName": "search"}, "call-2"),
    ("acme", "tool.failed", {"toolName": "fetch"}, "call-3"),
    ("acme", "tool.started", {"toolName": "search"}, "call-4"),
    ("acme", "interrupt.requested", {"interruptId": "open", "usd": 40}, None),
    ("acme", "interrupt.requested", {"interruptId": "answered"}, None),
    ("acme", "interrupt.resolved", {"interruptId": "answered", "decision": "deny"}, None),
    ("not-acme", "tool.failed", {"toolName": "search"}, "call-1"),
    ("not-acme", "interrupt.requested", {"interruptId": "foreign"}, None),
    *((tenant_id, *event, None) for tenant_id in ("acme", "not-acme") for event in LABELLED_CALL),
]
# The projector folds those events into these entities, among others.
QUERIED_ENTITIES = {
    ("acme", "interrupts", "pending"),
    ("acme", "interrupts", "resolved"),
    ("acme", "tool-calls", "pending"),
    ("not-acme", "interrupts", "pending"),
}
# A page that gains a query needs its result here: for each of the page's queries, the rows in any order.
QUERY_RESULTS = {
    "docs/reading.md": [[("fetch", 1), ("search", 2)]],
    "docs/projections.md": [[(QUERIED_CHAT, {"interruptId": "open", "usd": 40})]],
    "docs/usage.md": [[("ann", "gpt-4o", 9, 2)]],
}


def pages_with(language, but=None):
    """Run a test for each page of each manual that has an example in the language."""
    cases = [
        pytest.param(manual, page, id=f"{manual.name}:{page}")
        for manual in MANUALS
        for page in manual.pages()
        if manual.examples(page, language) and page != but
    ]
    return pytest.mark.parametrize(("manual", "page"), cases)


@pytest.fixture(scope="module")
def stack_of(request, tmp_path_factory):
    """Give each manual a stack, once it needs one. They cannot share, since they use the same chat and run ids."""
    with ExitStack() as started:

        @cache
        def stack_of(manual):
            if manual is TODAY:
                return request.getfixturevalue("stack")
            return started.enter_context(running_stack(tmp_path_factory.mktemp("released")))

        yield stack_of


@pages_with("python")
def test_the_examples_of_a_page_run(stack_of, manual, page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(manual.examples(page, "python")), encoding="utf-8")
    with ModelServer() as model:
        environment = stack_of(manual).environment | model_environment(model.url)
        done = subprocess.run([sys.executable, script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pages_with("bash")
def test_the_commands_of_a_page_run(stack_of, manual, page, tmp_path):
    script = "\n".join(manual.examples(page, "bash"))
    printed = run_in_bash(script, stack_of(manual).environment, tmp_path)
    for promised in manual.examples(page, "output"):
        assert promised.strip() in printed


@pages_with("sql", but="docs/lake.md")  # Its queries are not for Postgres.
def test_the_queries_of_a_page_find_their_rows_and_no_others(stack_of, manual, page):
    stack = stack_of(manual)
    store_queried_events(stack)
    for query, expected in zip(manual.examples(page, "sql"), QUERY_RESULTS[page], strict=True):
        assert sorted(stack.sql(query), key=repr) == sorted(expected, key=repr)


def store_queried_events(stack):
    """Write the events, which a second call only repeats, and wait until every table has them."""
    with EventLogWriter(settings=stack.settings) as writer:
        for number, (tenant_id, event_type, payload, call_id) in enumerate(QUERIED_EVENTS):
            writer.write(
                event_type, payload, tenant_id=tenant_id, chat_id=QUERIED_CHAT, id=str(number), tool_call_id=call_id
            )
    count = "SELECT count(*) FROM harness_event_log WHERE chat_id = %s"
    eventually(lambda: stack.sql(count, QUERIED_CHAT) == [(len(QUERIED_EVENTS),)])
    entities = "SELECT tenant_id, projection, status FROM turnlog_entities WHERE chat_id = %s"
    eventually(lambda: QUERIED_ENTITIES.issubset(stack.sql(entities, QUERIED_CHAT)))
    calls = "SELECT count(user_id) FROM turnlog_usage WHERE chat_id = %s"
    eventually(lambda: stack.sql(calls, QUERIED_CHAT) == [(2,)])


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_the_example_of_a_price_file_prices_a_call(stack, manual, tenant, tmp_path):
    page = "docs/costs.md" if "docs/costs.md" in manual.pages() else "docs/runs.md"
    [prices] = manual.examples(page, "json")
    price_file = tmp_path / "prices.json"
    price_file.write_text(prices)
    call = {
        "type": "harness.model.responded",
        "model": {"modelId": "gpt-4o-mini"},
        "response": {"usage": {"inputTokens": 1_000_000, "outputTokens": 1_000_000}},
    }
    stack.run("ingest", "--chat", "c", "--tenant", tenant, input=json.dumps(call))
    [report] = stack.json("report", "c", "--tenant", tenant, "--prices", price_file)
    assert report["total"]["costUsd"] == 0.6
