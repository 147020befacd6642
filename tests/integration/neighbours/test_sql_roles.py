"""What a tenant does with its own SQL role holds up no worker, and no other tenant."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.stacks import eventually
from turnlog.operations.tenancy import analyst_guard
from turnlog.operations.tenancy.tenants import grant_analyst
from turnlog.runtime.migrate import migrate, migrate_projections
from turnlog.runtime.postgres import wakeups
from turnlog.runtime.postgres.connections import Database, connect
from turnlog.runtime.postgres.tables import locks


def analyst_url(deployment, tenant):
    deployment.sql(f"CREATE ROLE \"{tenant}\" LOGIN PASSWORD 'test'")
    with closing(Database(deployment.settings)) as database:
        grant_analyst(database, f"{tenant}-analysed", tenant)
    return make_conninfo(deployment.settings.database_address(), user=tenant, password="test")


@pytest.fixture
def analyst(stack, tenant):
    """A connection of another tenant's analyst, which keeps its transaction open."""
    with closing(psycopg.connect(analyst_url(stack, tenant))) as connection:
        yield connection


def test_advisory_locks_hold_up_nothing(stack, analyst, tenant, writer, log):
    for name in ("removals", "migrate", "retention"):
        analyst.execute("SELECT pg_advisory_lock(hashtext(%s))", [f"turnlog {name}"])
    writer.write("note", {"n": 1}, chat_id="c", id="same")
    writer.write("note", {"n": 2}, chat_id="c", id="same")
    eventually(lambda: list(log.dead_letters()) and list(log.entities("summary")))
    stack.run("erase", "c", "--tenant", tenant, "--yes")
    migrate(stack.settings)
    migrate_projections(stack.settings, ["summary"])
    with closing(Database(stack.settings)) as database, locks.lease(database, "retention", timedelta(minutes=1)) as has:
        assert has


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT FROM turnlog_locks FOR UPDATE",
        "SELECT FROM turnlog_sink_offsets FOR SHARE",
        "SELECT FROM turnlog_entities FOR KEY SHARE",
        "SELECT FROM harness_event_log FOR UPDATE",
        "LOCK TABLE harness_event_log IN SHARE MODE",
        "LOCK TABLE turnlog_entities IN SHARE UPDATE EXCLUSIVE MODE",
        "LOCK TABLE turnlog_sink_offsets",
        "LOCK TABLE turnlog_manifests",
        "LOCK TABLE turnlog_migrations IN ACCESS SHARE MODE",
    ],
)
def test_an_analyst_may_lock_no_row_and_no_table_against_a_writer(analyst, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        analyst.execute(statement)


def test_a_lock_is_shared_by_sharers_and_waited_for_by_the_others(cluster):
    with connect(cluster.settings) as first, connect(cluster.settings) as second:
        second.execute("SET lock_timeout = '20ms'")
        with first.transaction():
            locks.lock_shared(first, "removals")
            locks.lock_shared(second, "removals")
            with pytest.raises(psycopg.errors.LockNotAvailable):
                locks.lock(second, "removals")
        with first.transaction():
            locks.lock(first, "removals")
            locks.lock_shared(first, "removals")
            with pytest.raises(psycopg.errors.LockNotAvailable):
                locks.lock_shared(second, "removals")


def test_a_new_database_is_migrated_from_several_places_at_once(unmigrated_cluster):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(migrate, [unmigrated_cluster.settings] * 3))
    assert unmigrated_cluster.sql("SELECT count(*) FROM turnlog_topics") == [(2,)]


def waiting_for_locks(deployment):
    query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    return deployment.sql(query)


def is_alive(deployment, pid):
    return bool(deployment.sql("SELECT pid FROM pg_stat_activity WHERE pid = %s", pid))


def test_an_analysts_open_transaction_holds_up_neither_rows_nor_vacuum(stack, analyst, tenant, writer, log):
    analyst.execute("SELECT FROM harness_event_log, turnlog_entities, turnlog_sink_offsets LIMIT 1")
    for _ in range(12):  # Together they make the sink vacuum the entities.
        writer.write("message.user", {"content": "x" * 200_000}, chat_id="c")
    eventually(lambda: len(log.live("messages", "c")) == 12)
    stack.run("erase", "c", "--tenant", tenant, "--yes")
    assert analyst.execute("SELECT 1").fetchall() == [(1,)]


def test_the_sink_ends_an_analyst_who_holds_up_a_change_of_a_table(stack, analyst):
    pid = analyst.info.backend_pid
    analyst.execute("SELECT FROM turnlog_dead_letters")
    with connect(stack.settings) as owner, owner.transaction():
        owner.execute("LOCK TABLE turnlog_dead_letters")
    eventually(lambda: not is_alive(stack, pid))


def test_a_change_of_a_table_lets_readers_pass_while_it_waits(cluster, tenant, caplog):
    def truncate():
        with connect(cluster.settings) as owner, owner.transaction():
            locks.change_tables(owner, lambda: owner.execute("TRUNCATE turnlog_entities"))

    with ThreadPoolExecutor(1) as threads, psycopg.connect(analyst_url(cluster, tenant)) as analyst:
        analyst.execute("SELECT FROM turnlog_entities")
        truncated = threads.submit(truncate)
        eventually(lambda: tenant in caplog.text)
        assert cluster.sql("SELECT count(*) FROM turnlog_entities") == [(0,)]
        assert not truncated.done()
    truncated.result()


def test_an_analyst_who_waits_for_a_whole_table_is_ended_and_the_reader_before_it_is_not(cluster, tenant):
    """Postgres asks for this statement's lock before it refuses the statement, so everyone else queues behind it."""
    with (
        ThreadPoolExecutor(1) as threads,
        closing(psycopg.connect(analyst_url(cluster, f"{tenant}-reader"))) as reader,
        closing(psycopg.connect(analyst_url(cluster, tenant))) as analyst,
        closing(Database(cluster.settings)) as database,
    ):
        reader.execute("SELECT FROM harness_event_log")
        refused = threads.submit(analyst.execute, "CREATE RULE r AS ON INSERT TO harness_event_log DO NOTHING")
        eventually(lambda: waiting_for_locks(cluster))
        assert analyst_guard.end_obstructing_analysts(database)
        assert isinstance(refused.exception(), psycopg.errors.AdminShutdown)
        assert reader.execute("SELECT 1").fetchall() == [(1,)]


def test_only_an_analysts_old_snapshot_is_ended(cluster, tenant, monkeypatch):
    monkeypatch.setattr(analyst_guard, "_MAX_SNAPSHOT_XIDS", 2)
    with (
        closing(psycopg.connect(analyst_url(cluster, tenant))) as analyst,
        closing(psycopg.connect(cluster.settings.database_address())) as owner,
        closing(Database(cluster.settings)) as database,
    ):
        for connection in (analyst, owner):
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("SELECT 1")
        for _ in range(5):
            database.fetch("SELECT pg_current_xact_id()::text")
        analyst_guard.end_obstructing_analysts(database)
        analyst.execute("SELECT 1")
        monkeypatch.setattr(analyst_guard, "_MAX_SNAPSHOT_AGE", timedelta(0))
        analyst_guard.end_obstructing_analysts(database)
        eventually(lambda: not is_alive(cluster, analyst.info.backend_pid))
        owner.execute("SELECT 1")


@pytest.mark.parametrize(
    "statement",
    ["SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT FROM harness_event_log", "TRUNCATE own.turnlog_report"],
    ids=["a serializable read", "a table of its own"],
)
def test_an_analyst_whose_locks_are_in_no_workers_way_is_left_alone(cluster, tenant, statement, caplog):
    with (
        closing(psycopg.connect(analyst_url(cluster, tenant))) as analyst,
        closing(Database(cluster.settings)) as database,
    ):
        cluster.sql(f'CREATE SCHEMA own AUTHORIZATION "{tenant}" CREATE TABLE turnlog_report ()')
        analyst.execute(statement)
        analyst_guard.end_obstructing_analysts(database)
        assert tenant not in caplog.text
        assert analyst.execute("SELECT 1").fetchall() == [(1,)]


def test_an_analyst_cannot_have_sessions_ended(analyst):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        analyst.execute("SELECT turnlog_end_obstructing_analysts('0', '0', 0)")


@pytest.mark.parametrize("fault", ["a; SELECT 1 / 0", "a; SELECT pg_sleep(3600)"])
def test_a_notification_that_fails_or_hangs_does_not_reach_the_sink(cluster, monkeypatch, fault):
    """A full queue makes NOTIFY fail, and another's large NOTIFY makes it wait. The real queue holds 8 GB."""
    with closing(wakeups.Notifier(cluster.settings)) as notifier, connect(cluster.settings) as listener:
        listener.execute(f"LISTEN {wakeups.ROWS_CHANNEL}")
        with monkeypatch.context() as patch:
            patch.setattr(wakeups, "ROWS_CHANNEL", fault)
            for _ in range(100):
                notifier.notify()

        def is_heard():
            cluster.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = %s", f"NOTIFY {fault}")
            notifier.notify()
            return list(listener.notifies(timeout=0.05))

        eventually(is_heard)


def test_a_listener_leaves_a_flood_of_notifications_unread_and_goes_on_waking(cluster, tenant):
    def listeners():
        return cluster.sql("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query ^@ 'LISTEN'")

    def flood():
        analyst.execute("SELECT pg_notify('turnlog_rows', n::text) FROM generate_series(1, 20000) AS n")
        return not listeners()

    wakes, stopped = [], threading.Event()
    with ThreadPoolExecutor(1) as threads, psycopg.connect(analyst_url(cluster, tenant), autocommit=True) as analyst:
        threads.submit(wakeups.listen_for_commits, cluster.settings, lambda: wakes.append(None), stopped)
        try:
            eventually(listeners)
            eventually(flood)
            wakes.clear()
            eventually(lambda: len(wakes) > 3)
        finally:
            stopped.set()


def test_commits_that_follow_closely_each_wake_the_readers(cluster, monkeypatch):
    monkeypatch.setattr(wakeups, "_ANSWER_WITHIN_S", 60)
    with closing(wakeups.Notifier(cluster.settings)) as notifier, connect(cluster.settings) as listener:
        listener.execute("LISTEN turnlog_rows")
        for _ in range(200):
            notifier.notify()
        assert len(list(listener.notifies(timeout=10, stop_after=200))) == 200
