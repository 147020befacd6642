"""The indexer's turns, beside the sink, other indexers and outages."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from support.api import Api, delta, new_key
from support.indexing import StoredLog, as_role, own_database, search_indexer
from support.stacks import eventually
from turnlog.operations.indexing import indexer as indexer_module
from turnlog.operations.indexing import search, search_removals
from turnlog.operations.indexing.indexer import Indexer
from turnlog.operations.indexing.search import SearchIndex
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.stale_chats import index_lag, is_queued
from turnlog.runtime.worker.health import Health
from turnlog.schemas.indexes import SEARCH, SEARCH_REMOVALS

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture(autouse=True)
def health(monkeypatch):
    monkeypatch.setattr(indexer_module, "HEALTH", Health())
    return indexer_module.HEALTH


@pytest.fixture
def indexer(database):
    with closing(search_indexer(database.settings)) as indexer:
        while indexer.give_turns():
            pass
        yield indexer


def found(stored, text):
    """Return the chats of the hits that the index has now."""
    return [hit.chat_id for hit in stored.log.search(text, limit=1000).hits]


def texts(stored):
    return len(stored.cluster.sql("SELECT 1 FROM turnlog_search_texts WHERE tenant_id = %s", stored.tenant))


@contextmanager
def held_before_its_commit(stored):
    """Have another indexer do the tenant's turn, and commit it only at the end of the block."""
    has_indexed, may_commit = threading.Event(), threading.Event()

    class HeldIndex(SearchIndex):
        def update(self, database, tenant_id, stale):
            left = super().update(database, tenant_id, stale)
            if tenant_id == stored.tenant:
                has_indexed.set()
                may_commit.wait()
            return left

    settings = stored.cluster.settings
    with closing(Indexer(settings, [HeldIndex(settings)])) as held, ThreadPoolExecutor() as pool:
        turns = pool.submit(held.give_turns)
        try:
            assert has_indexed.wait(60)
            yield
        finally:
            may_commit.set()
        turns.result()


def test_a_frozen_indexer_holds_up_neither_the_sink_nor_another_tenant(stored, neighbour, indexer):
    stored.say("c", "first")
    with held_before_its_commit(stored):
        stored.connection.execute("SET lock_timeout = '1s'")
        stored.say("c", "second")
        neighbour.say("c", "next door")
        indexer.give_turns()
        assert (found(neighbour, "door"), found(stored, "second")) == (["c"], [])
        assert not stored.log.search("first").is_current
    indexer.give_turns()
    assert found(stored, "first") == found(stored, "second") == ["c"]
    assert stored.log.search("first").is_current


def test_an_erasure_is_not_done_until_what_another_indexer_had_read_is_gone(stored, indexer, monkeypatch):
    monkeypatch.setattr(search_removals, "_PIECES_AT_ONCE", 2)
    monkeypatch.setattr(search_removals, "_TURN_S", 60)
    for number in range(5):
        stored.say("c", f"secret {number}")
    with ThreadPoolExecutor() as pool:
        with held_before_its_commit(stored):
            stored.connection.execute("SET lock_timeout = '1s'")
            stored.remove("c")
            turns = pool.submit(indexer.give_turns)
            eventually(lambda: stored.cluster.sql(WAITING), 20)
            assert is_queued(stored.database, SEARCH_REMOVALS, stored.tenant, "c")
        turns.result()
    assert not is_queued(stored.database, SEARCH_REMOVALS, stored.tenant, "c")
    assert texts(stored) == 0


def test_a_backlog_and_a_long_chat_starve_no_other_tenant_or_chat(stored, neighbour, indexer, monkeypatch):
    monkeypatch.setattr(search, "_BATCH_CHARS", 500)
    monkeypatch.setattr(search, "_TURN_S", 0.02)
    stored.store([stored.event("long", "message.user", {"content": f"number {n}"}) for n in range(900)])
    stored.say("short", "brief")
    neighbour.say("c", "next door")
    for _ in range(2):
        assert indexer.give_turns()
    assert (found(neighbour, "door"), found(stored, "brief")) == (["c"], ["short"])
    assert len(found(stored, "number")) < 900
    assert len(stored.hits("number", limit=1000)) == 900


def test_a_burst_is_stored_first_but_not_for_ever(stored, neighbour, indexer, monkeypatch):
    stored.store([stored.event("c", "content.delta", {"delta": "go on "}) for _ in range(1001)])
    neighbour.say("c", "next door")
    stored.cluster.sql("UPDATE turnlog_stale_chats SET queued_at = now() + interval '1 hour'")  # as if it went on
    indexer.give_turns()
    assert (found(stored, "go"), found(neighbour, "door")) == ([], ["c"])
    monkeypatch.setattr(indexer_module, "_MAX_BURST_S", -7200)
    indexer.give_turns()
    assert found(stored, "go") == ["c"]


def test_a_store_that_is_away_delays_only_its_tenant_and_loses_nothing(stored, neighbour, indexer, health):
    stored.say("c", "large " * 60_000 + "needle")
    neighbour.say("c", "next door")
    store = stored.cluster.home / "store"
    away = store.rename(store.with_name("away"))
    try:
        indexer.give_turns()
    finally:
        away.rename(store)
    assert found(neighbour, "door") == ["c"]
    assert stored.tenant in health.problem and "artifact store" in health.problem
    assert stored.chats("needle") == ["c"]

    for file in [file for file in store.rglob("*") if file.is_file()]:
        file.unlink()
    assert [(hit.chat_id, hit.match) for hit in stored.hits("needle")] == [("c", None)]


def test_odd_payloads_stop_nothing(stored):
    odd = [None, 7, "", [], [[{"role": 1}]], {"type": "text"}, '{"a": "\\ud800\\u0000"}', "[" * 5000 + "\\"]
    fields = ["content", "delta", "role", "args", "result", "error", "request", "response", "toolCalls", "attributes"]
    types = sorted(SEARCH.types)
    stored.store([stored.event(kind, kind, dict.fromkeys(fields, value)) for kind in types for value in odd])
    stored.store([stored.event(None, "message.user", {"content": "no chat"})])
    stored.say("otel.span", "afterwards")
    assert stored.chats("afterwards") == ["otel.span"]
    assert all(hit.match for hit in stored.hits("7"))


def test_a_connection_that_breaks_in_a_turn_leaves_nothing_of_it(stored):
    class CutOffIndex(SearchIndex):
        def update(self, database, tenant_id, stale):
            stored.cluster.sql("SELECT pg_terminate_backend(%s, 10000)", database.connection.info.backend_pid)
            return super().update(database, tenant_id, stale)

    stored.say("c", "once")
    with closing(Indexer(stored.cluster.settings, [CutOffIndex(stored.cluster.settings)])) as cut_off:
        cut_off.give_turns()
    assert texts(stored) == 0
    assert stored.chats("once") == ["c"]


def test_the_first_indexers_fill_the_index_from_rows_that_were_never_queued(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(indexer_module, "_SWEPT_CHATS_PER_TURN", 7)
    with own_database(stack, tmp_path) as cluster, closing(StoredLog(cluster, "old")) as stored:
        stored.store([stored.event(f"c{n}", "message.user", {"content": "old"}) for n in range(50)])
        cluster.sql("DELETE FROM turnlog_stale_chats")  # as in a log that an earlier release has stored
        stored.remove("c0")
        assert not is_queued(stored.database, SEARCH_REMOVALS, "old", "c0")
        assert (index_lag(stored.connection), stored.log.search("old")) == (None, ([], None, False))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: stored.index(), range(3)))
        assert sorted(found(stored, "old")) == sorted(f"c{n}" for n in range(1, 50))

        with connect(as_role(cluster.settings, "turnlog_api")) as server:
            assert index_lag(server) == (0, 0)
            stored.store([stored.event("c1", "message.user", {"content": "new"}) for _ in range(3)])
            time.sleep(0.01)
            events, seconds = index_lag(server)
        assert events == 3 and seconds >= 0.01

        cluster.sql("UPDATE turnlog_indexes SET version = 0; UPDATE turnlog_search_chats SET version = 0")
        cluster.sql("UPDATE turnlog_search_texts SET words = ''")
        assert len(stored.chats("old")) == 49


def test_the_stacks_indexer_serves_the_command_line_and_http(stack, api, tenant):
    for chat_id in "abc":
        api.store(chat_id, delta("about order-"), delta("1042 \x1b[2J"))
    eventually(lambda: api.read("/v1/search", text="order")["isCurrent"])
    first = api.read("/v1/search", text="#1042", limit=2, since="1h")
    second = api.read("/v1/search", text="#1042", limit=2, after=first["next"])
    hits = first["hits"] + second["hits"]
    assert ([hit["chatId"] for hit in hits], second["next"]) == (["c", "b", "a"], None)
    assert stack.json("search", "#1042", "--tenant", tenant, "--json") == hits
    done = stack.run("search", "order", "1042", "--tenant", tenant, "--limit", 1)
    assert done.stdout.endswith("  c #1  assistant: about order-1042 \\x1b[2J\n") and "newest 1 hit" in done.stderr
    for query in ("text=%3F", "text=a&since=soon", "text=a&after=WzEsIiIsMSwxXQ==", "text=a&sinse=1d"):
        assert api.get(f"/v1/search?{query}").status_code == 422
    with Api(api.base_url, new_key(stack, f"{tenant}-2")) as other:
        assert other.read("/v1/search", text="order")["hits"] == []
    assert "indexer" in stack.json("status", "--json")[0]["lag_by_stage"]
