"""Brings a deployment up to date. The tables are migrated here, and the topics in `topic_setup`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse

from psycopg import errors

from turnlog.runtime import kafka
from turnlog.runtime.postgres.connections import Connection, connect, fetch
from turnlog.runtime.postgres.fitness import database_problems, newer_migration_problems, server_problems
from turnlog.runtime.postgres.migrating import rights, scripts
from turnlog.runtime.postgres.migrating.indexes import change_indexes
from turnlog.runtime.postgres.migrating.roles import require_ownership, set_up_roles
from turnlog.runtime.postgres.tables.locks import change_tables, lock
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.runtime.topic_setup import LOG_POLICY, STATE_POLICY, set_up_topics, state_topics
from turnlog.runtime.worker.groups import group_of, groups_in_use

log = logging.getLogger(__name__)


def migrate(settings: Settings) -> None:
    """Apply the migrations that the database lacks, and set up the events topic and the stamped topic.

    It is safe to repeat, and to run from several machines at once. Raises SettingsError if the database or an existing
    topic is unfit, if the two do not belong together, or if the login lacks a right.
    """
    with connect(settings) as connection:
        if problems := server_problems(connection):
            raise SettingsError(problems[0])
        set_up_roles(connection)
        _create_migrations_table(connection)
        with connection.transaction():
            # This mode excludes another `migrate`, but no reader or writer of the table.
            connection.execute("LOCK TABLE turnlog_migrations IN SHARE UPDATE EXCLUSIVE MODE")
            change_tables(connection, lambda: _apply_migrations(connection))
        # Kafka may be slow to answer, so the tables are free again by now.
        with connection.transaction():
            lock(connection, "topics")
            retire_dead_letters_topic(connection, settings)
            set_up_topics(connection, settings, settings.log_topics, LOG_POLICY)
        _build_indexes(connection)
        for problem in database_problems(connection):
            log.warning("%s", problem)


def migrate_projections(settings: Settings, names: Iterable[str]) -> None:
    """Set up a compacted topic for each named projection, and one for the projector's cursors.

    `migrate` must have run first. This is as safe to repeat as that, and raises SettingsError for an unfit topic.
    """
    with connect(settings) as connection, connection.transaction():
        lock(connection, "topics")
        set_up_topics(connection, settings, state_topics(settings, names), STATE_POLICY)


def _create_migrations_table(connection: Connection) -> None:
    if fetch(connection, "SELECT to_regclass('turnlog_migrations') IS NOT NULL") == [(True,)]:
        return
    # IF NOT EXISTS does not cover a table that another `migrate` is creating at this moment.
    with suppress(errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject):
        connection.execute(
            "CREATE TABLE IF NOT EXISTS turnlog_migrations"
            " (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
        )


def _apply_migrations(connection: Connection) -> None:
    if problems := newer_migration_problems(connection):
        raise SettingsError(problems[0])
    if pending := scripts.pending_migrations(connection):
        require_ownership(connection)
    with rights.recording_rights(connection):
        for name in filterfalse(scripts.builds_indexes, pending):
            connection.execute(scripts.script_of(name), prepare=False)
            _record(connection, name)
    rights.revoke_default_privileges(connection)


def _build_indexes(connection: Connection) -> None:
    for name in filter(scripts.builds_indexes, scripts.pending_migrations(connection)):
        change_indexes(connection, scripts.script_of(name))
        _record(connection, name)


def _record(connection: Connection, name: str) -> None:
    connection.execute(
        "INSERT INTO turnlog_migrations (name) VALUES (%s) ON CONFLICT DO NOTHING", [name], prepare=False
    )
    log.info("applied %s", name)


def retire_dead_letters_topic(connection: Connection, settings: Settings) -> None:
    """Stop reading the topic in which 0.1.0 kept dead letters, once it has none that the sink has still to store."""
    topic = settings.dead_letters_topic
    stored = sink_offsets(connection, topic)
    if not stored:
        return
    admin = kafka.admin(settings)
    if kafka.describe_topics(admin, [topic]):
        # A stamper that is running may be one of 0.1.0, which would write more.
        if groups_in_use(admin, [group_of(settings, "stamper")]):
            return
        first = kafka.first_offsets(admin, stored)
        end = kafka.end_offsets(admin, stored)
        if any(max(offset, first[partition]) < end[partition] for partition, offset in stored.items()):
            return
    connection.execute("DELETE FROM turnlog_topics WHERE name = %s", [topic])
    log.info("%s is no longer used, and may be deleted", topic)
