import asyncio
import json
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from types import SimpleNamespace

import pytest

from support.api import Api, new_key
from support.page_counts import PageCounter
from support.stacks import eventually
from support.training import checked
from turnlog.producers import EventLogWriter
from turnlog.readers import AsyncEventLog, EventLog
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table.reading.totals import totals_by_tenant
from turnlog.schemas import InvalidEventError, Labels
from turnlog.schemas.records.removal import RemovalRequest

WIDE = {f"field{number}": "x" * 1000 for number in range(300)}

# Each has the same filter for Python, the command line and HTTP, and the chats that it selects.
CASES = [
    ({"user": "ann"}, "--user ann", "user=ann", "É1 deferred a2"),
    ({"session": "s1"}, "--session s1", "session=s1", "É1 a2"),
    ({"tags": {"f": "x", "vip": "true"}}, "--tag f=x --tag vip", "tag=f=x&tag=vip", "deferred b"),
    ({"status": "failed", "only_runs": True}, "--status failed --runs", "status=failed&runs=true", "b"),
    ({"since": "7d", "before": "36h"}, "--since 7d --before 36h", "since=7d&before=36h", "deferred a2"),
    ({"score": "helpful=false"}, "--score helpful=false", "score=helpful=false", "a2"),
    ({"score": "quality<0.5", "search": "é"}, "--score quality<0.5 --search é", "score=quality<0.5&search=é", "É1"),
]


@pytest.fixture(scope="module")
def filled(stack, http_url):
    tenant = f"tenant-{uuid.uuid4().hex[:8]}"
    now = datetime.now(UTC)
    with EventLogWriter(tenant, settings=stack.settings) as writer:

        def chat(chat_id, days, user, session, tags, *events):
            place = {"chat_id": chat_id, "created_at": now - timedelta(days=days)}
            writer.write("session.labelled", {"userId": user, "tags": tags}, session_id=session, **place)
            writer.write("message.user", {"content": f"Hi from {chat_id}"}, **place)
            writer.write("message.assistant", {"content": "Hello"}, **place)
            for event_type, payload in events:
                writer.write(event_type, payload, **place)

        chat("É1", 1, "ann", "s1", {"f": "x"}, ("score.recorded", {"name": "quality", "value": 0.25}))
        chat(
            "deferred", 2, "ann", None, {"f": "x", "vip": "true"}, ("interrupt.requested", {"interruptId": "i", **WIDE})
        )
        chat("a2", 3, "ann", "s1", {"f": "y"}, ("score.recorded", {"name": "helpful", "value": False}))
        chat("b", 9, "bob", "s2", {"f": "x", "vip": "true"}, ("RunStarted", {}), ("RunFailed", {}))
    with EventLog(tenant, settings=stack.settings) as log, Api(http_url, new_key(stack, tenant)) as api:
        eventually(lambda: [chat.events for chat in log.find_chats()] == [4, 4, 4, 5] and len(list(log.scores())) == 2)
        yield SimpleNamespace(tenant=tenant, log=log, api=api)


def ids(chats):
    return " ".join(chat["chatId"] if isinstance(chat, dict) else chat.chat_id for chat in chats)


def paged(api, path, field):
    items = []
    after = ""
    while after is not None:
        page = api.get(f"{path}&limit=1&after={after}").json()
        items += page[field]
        after = page["next"]
    return items


@pytest.mark.parametrize(("filters", "options", "query", "expected"), CASES)
def test_a_filter_selects_the_same_chats_everywhere(stack, filled, filters, options, query, expected):
    found = [chat.as_json() for chat in filled.log.find_chats(**filters)]
    assert ids(found) == expected
    assert stack.json("list", "--tenant", filled.tenant, "--json", *options.split()) == found
    assert paged(filled.api, f"/v1/activity?{query}", "chats") == found
    assert paged(filled.api, f"/v1/chats?{query}", "chats") == found


def test_sessions_and_users_are_listed_everywhere(stack, filled):
    log = filled.log
    sessions = [session.as_json() for session in log.sessions()]
    totals = [[each[name] for name in ("sessionId", "userId", "chats", "events", "errors")] for each in sessions]
    assert totals == [["s1", "ann", 2, 8, 0], ["s2", "bob", 1, 5, 1]]
    assert paged(filled.api, "/v1/sessions?", "sessions") == sessions
    assert stack.json("sessions", "--tenant", filled.tenant, "--json", "--limit", 1) == sessions[:1]
    assert [(each.session_id, each.last_chat_id) for each in log.sessions(tags={"f": "y"})] == [("s1", "a2")]
    assert [user["userId"] for user in paged(filled.api, "/v1/users?", "users")] == ["ann", "bob"]
    assert stack.run("users", "--tenant", filled.tenant).stdout.split()[-1] == "bob"


def test_what_is_unknown_gets_a_list_of_what_is_known(filled):
    with pytest.raises(TypeError, match="no filter 'usr'; the filters are user, session, tags"):
        filled.log.find_chats(usr="ann")
    with pytest.raises(InvalidEventError, match="the statuses are active, waiting"):
        filled.log.sessions(status="done")
    for path in ("/v1/activity", "/v1/chats", "/v1/sessions", "/v1/dataset"):
        for query, words in (
            ("usr=a", "user, session, tag"),
            ("status=x", "waiting"),
            ("since=x", "7d"),
            ("score==", "<="),
            ("user=", "at least 1 character"),
            ("session=", "at least 1 character"),
        ):
            response = filled.api.get(f"{path}?{query}")
            assert response.status_code == 422 and words in response.json()["message"]


def test_a_dataset_is_the_same_everywhere_and_can_be_ingested(stack, filled, tenant, log, tmp_path):
    examples = list(filled.log.dataset(session="s1"))
    assert [checked(each) for each in examples] == [
        [("user", f"Hi from {chat_id}"), ("assistant", "Hello")] for chat_id in ("É1", "a2")
    ]
    assert list(map(json.loads, filled.api.get("/v1/dataset?session=s1").text.splitlines())) == examples

    async def read():
        async with AsyncEventLog(filled.tenant, settings=stack.settings) as other:
            return [example async for example in other.dataset(session="s1")]

    assert asyncio.run(read()) == examples
    file = tmp_path / "train.jsonl"
    stack.run("dataset", "--tenant", filled.tenant, "--session", "s1", "--limit", 1, "-o", file)
    stack.run("ingest", file, "--tenant", tenant)
    assert eventually(lambda: list(log.dataset())) == examples[:1]


def test_a_dataset_has_a_chat_that_gets_an_event_during_the_export(writer, log, monkeypatch):
    monkeypatch.setattr("turnlog.readers.queries.activity.PAGE_CHATS", 1)
    for chat_id in "abc":
        writer.write("message.user", {"content": chat_id}, chat_id=chat_id)
        writer.write("message.assistant", {"content": "Hello"}, chat_id=chat_id)
    eventually(lambda: [chat.events for chat in log.find_chats()] == [2, 2, 2])
    export = log.dataset()
    examples = [next(export)]
    writer.write("message.user", {"content": "One more thing"}, chat_id="a")
    eventually(lambda: next(log.find_chats()).chat_id == "a")
    examples += export
    assert [example["messages"][0]["content"] for example in examples] == ["c", "b", "a"]


@pytest.mark.parametrize(("filters", "chats"), [(case[0], case[-1]) for case in CASES])
def test_the_ids_are_those_of_the_list(filled, filters, chats):
    assert filled.log.find_chat_ids(**filters) == chats.split()


def test_labels_over_http_end_at_the_last_and_the_tags_follow_the_chat(stack, api, writer, log, tenant):
    def tags():
        return stack.sql("SELECT name, value, last_at FROM turnlog_chat_tags WHERE tenant_id = %s", tenant)

    for name in ("a", "b", "a"):
        api.store("c", {"type": "session.labelled", "sessionId": name, "userId": name, "tags": {"t": name}})
    later = datetime(2999, 1, 1, tzinfo=UTC)
    eventually(lambda: [chat.events for chat in log.find_chats(user="a", session="a", tags={"t": "a"})] == [3])
    writer.write("note", chat_id="c", created_at=later)
    eventually(lambda: tags() == [("t", "a", later)])
    log.wait_for("c", writer.request_expiry("c", RemovalRequest("me")))
    assert tags() == []


def test_labels_in_a_file_end_at_the_last(stack, log, tenant):
    lines = [json.dumps({"type": "session.labelled", "chatId": "c", "userId": name}) for name in ("a", "b", "a")]
    stack.run("ingest", "--tenant", tenant, input="\n".join(lines))
    assert log.fold("summary", "c").state["userId"] == "a"


def test_summaries_that_are_not_folded_again_yet_keep_their_places(stack, writer, log, tenant):
    for number in range(250):
        writer.write("RunStarted" if number % 2 else "note", chat_id=f"c{number:03}")
    eventually(lambda: len(list(log.find_chats())) == 250)
    listed = list(log.find_chats())
    stack.sql(
        "UPDATE turnlog_entities SET listed_at = NULL, is_run = NULL WHERE tenant_id = %s AND chat_id > 'c05'", tenant
    )
    assert list(log.find_chats()) == listed
    assert list(log.find_chats(only_runs=True, since=listed[9].last_at)) == listed[:10:2]


# Each filter matches few chats, or only old ones, so that a scan by time would read most of the others.
_ADD_CHATS = """
    INSERT INTO turnlog_entities (generation, first_sequence_number, sequence_number, tenant_id, projection, chat_id,
        key, status, state, listed_at, user_id, session_id, tags, is_run)
    SELECT 1, 1, 1, 't', 'summary', 'c' || n, '', CASE WHEN n <= 300 THEN 'failed' ELSE 'active' END,
        '{"firstAt": "2020-01-01T00:00:00Z", "errors": 0}', '2020-01-01Z'::timestamptz + n * interval '1 s',
        CASE WHEN n <= 300 THEN 'ann' ELSE 'u' || n %% 200 END, CASE WHEN n <= 600 THEN 's' || n / 3 END,
        jsonb_build_object('release', CASE WHEN n <= 300 THEN 'old' ELSE 'new' END), n <= 300
    FROM generate_series(%s::integer, %s::integer) AS n
"""


def test_a_page_reads_no_more_among_many_chats_than_among_few(cluster):
    filters = [{}, {"user": "ann"}, {"status": "failed"}, {"only_runs": True}, {"before": "2020-01-01T00:05"}]
    filters += [{"tags": {"release": "old"}}, {"tags": {"release": "new"}}, {"session": "s7"}]

    def pages_read():
        cluster.sql("ANALYZE")
        with closing(PageCounter(cluster.settings)) as database:
            database.connection.execute("SET ROLE turnlog_server; SET turnlog.tenant_id = 't'")
            log = EventLog("t", settings=cluster.settings, database=database)
            lists = [log.find_chats(**each) for each in filters] + [log.users()]
            for items in lists + [log.sessions(**each) for each in filters]:
                database.pages = 0
                assert list(islice(items, 100))
                yield database.pages

    cluster.sql(_ADD_CHATS, 1, 3000)
    few = list(pages_read())
    cluster.sql(_ADD_CHATS, 3001, 30_000)
    many = list(pages_read())
    assert all(large <= 2 * small + 500 for small, large in zip(few, many, strict=True)), (few, many)


def test_the_totals_of_a_tenant_follow_the_log_and_can_be_counted_anew(stack, writer, log, tenant):
    writer.write("note")
    for chat_id in ("a", "a", "a", "b"):
        log.wait_for(chat_id, writer.write("note", chat_id=chat_id))
    writer.request_expiry("a", RemovalRequest("me"))
    writer.write("note", chat_id="a")
    writer.label("short-lived", Labels("ann"))
    log.wait_for("short-lived", writer.request_expiry("short-lived", RemovalRequest("me")))
    eventually(lambda: log.last_sequence_number("a") == 5)
    with closing(Database(stack.settings)) as database:
        assert totals_by_tenant(database.connection)[tenant] == (3, 8)
        stack.sql("DELETE FROM turnlog_totals WHERE tenant_id IN ('', %s)", tenant)  # as after an upgrade
        log.wait_for("b", writer.write("note", chat_id="b"))
        assert totals_by_tenant(database.connection)[tenant] == (3, 9)
