"""This script keeps a sample of every stored format, for later releases to open.

Run it on the release's own code: `make_sample.py VERSION`. It starts a local stack of its own, and writes
`VERSION.tar.gz` beside itself, and into `schemas` a copy of each Avro schema that has none. `test_stored_formats.py`
opens every sample, and says what each part must hold. `save_manual.py` keeps the release's manual.
"""

import asyncio
import json
import os
import shutil
import socket
import sys
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))
from support import sample_agents
from support.avro_schemas import canonical, current_schema, schema_names
from support.forging import forge
from support.framework_agents import FRAMEWORKS, QUESTION, SCRIPT
from support.spans import read, request, span
from support.stacks import eventually, running_stack
from support.truthful_model import TruthfulModel
from turnlog.operations.projections import LiveProjections
from turnlog.operations.removal import retention
from turnlog.operations.removal.erasure import Eraser
from turnlog.producers import EventLogWriter, record_score
from turnlog.readers import EventLog
from turnlog.replay import Runs, RunSuspended
from turnlog.runtime import kafka
from turnlog.runtime.checkpoints import CheckpointStore
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.log_table.names import IS_OURS
from turnlog.runtime.postgres.migrating import scripts
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.runtime.worker.lag import lag_by_stage
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.schemas import Labels
from turnlog.schemas.avro.block_codec import decode_block
from turnlog.sinks import Move, roll_up
from turnlog.sinks.lake.appending import Appender
from turnlog.sinks.lake.keeper import Keeper
from turnlog.sinks.lake.timing import Timing
from turnlog.sinks.lake.worker import open_lake

TENANT = "sample"
"""Its chats are the same in the sample of every release."""
BILLED_TENANT = "billed"
FORGED_TENANT = "forged"
OFFLOADED_CHARS = 270_000
"""A value of this length moves to the artifact store."""
PATIENCE_S = 120


def write_chats(settings):
    """Write a chat with a manifest, a dead letter and an artifact, and a chat that is then erased."""
    with (
        EventLogWriter(TENANT, manifest={"agent": "é"}, settings=settings) as writer,
        EventLog(TENANT, settings=settings) as log,
    ):
        message = {"messageId": "m", "content": "nul \0, é"}
        writer.write("message.user", message, chat_id="kept", id="1", session_id="s")
        writer.write("message.user", {"content": "a conflict"}, chat_id="kept", id="1")
        large = {"result": "a" * OFFLOADED_CHARS}
        writer.write("tool.completed", large, chat_id="kept", tool_call_id="t", duration_ms=1.5)
        log.wait_for("erased", writer.write("note", chat_id="erased"), PATIENCE_S)
    erase(settings, TENANT, "erased")


def write_bills(settings):
    """Write a labelled and scored chat with a model call, and a call and a span that are erased and stay as spend."""
    span_of_a_call = span(1, attributes={"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 100})
    with (
        EventLogWriter(BILLED_TENANT, settings=settings) as writer,
        EventLog(BILLED_TENANT, settings=settings) as log,
    ):
        for _line, event in read(request(span_of_a_call), tenant_id=BILLED_TENANT, chat_id="spent"):
            writer.send(event)
        writer.label("rated", Labels(user="ann", session="visit", tags={"feature": "orders"}))
        writer.write("message.user", {"messageId": "m", "content": "Where is order 1042?"}, chat_id="rated")
        writer.write("tool.failed", {"toolName": "find", "error": "no such order"}, chat_id="rated", tool_call_id="t")
        record_score(writer, "helpful", False, chat_id="rated", message_id="m", by="ann")
        for chat_id, tokens in (("rated", 1), ("spent", 10)):
            call = {"model": {"modelId": "gpt-4o"}, "response": {"usage": {"inputTokens": tokens, "outputTokens": 1}}}
            log.wait_for(chat_id, writer.write("harness.model.responded", call, chat_id=chat_id), PATIENCE_S)
    erase(settings, BILLED_TENANT, "spent")


def erase(settings, tenant_id, chat_id):
    """Erase a chat, and wait until a checkpoint has its tombstone. So each call adds at least one checkpoint."""
    with Eraser(settings, tenant_id) as eraser:
        eraser.erase_chat(chat_id, "the sample")
    await_signature(settings, tenant_id, chat_id)


def await_signature(settings, tenant_id, chat_id):
    """Wait until the checkpoints cover the whole chat."""
    with EventLog(tenant_id, settings=settings) as log:
        eventually(lambda: log.verify(chat_id).anchored_through == log.last_sequence_number(chat_id), PATIENCE_S)


def write_runs(settings):
    """Leave a run, a LangGraph thread and a run under each other framework waiting for an approval."""
    with (
        EventLogWriter(sample_agents.TENANT, settings=settings) as writer,
        EventLog(sample_agents.TENANT, settings=settings) as log,
        TruthfulModel(dict(SCRIPT)) as model,
    ):
        runs = Runs(writer, log)
        runs.register("refunds", lambda run: sample_agents.refunds(run, []))
        with suppress(RunSuspended):
            runs.execute("waiting", "refunds")
        sample_agents.graph(writer, log, []).invoke({"messages": [("user", "Refund it.")]}, sample_agents.THREAD)
        for name in FRAMEWORKS:
            asyncio.run(_ask_framework(name, model, writer, log))
        log.wait_for("last", writer.write("note", chat_id="last"), PATIENCE_S)
    await_signature(settings, sample_agents.TENANT, "last")


async def _ask_framework(name, model, writer, log):
    async with sample_agents.framework(name, model, writer, log) as agent:
        await agent.ask(QUESTION, f"{name}-done", session=f"{name}-session")
        with suppress(RunSuspended):
            await agent.ask("Refund it.", f"{name}-waiting")


def hold_a_row(stack):
    """Insert a row behind the sink's back, so that the chat's next row is held."""
    with (
        EventLogWriter(FORGED_TENANT, settings=stack.settings) as writer,
        EventLog(FORGED_TENANT, settings=stack.settings) as log,
    ):
        log.wait_for("hit", writer.write("note", chat_id="hit"), PATIENCE_S)
        forge(stack.settings, FORGED_TENANT, "hit", 2)
        writer.write("note", chat_id="hit", id="held")
        eventually(lambda: stack.sql("SELECT 1 FROM turnlog_held_rows"), PATIENCE_S)
        # The inserted row shows once a checkpoint has the true one.
        eventually(lambda: not log.verify("hit"), PATIENCE_S)


def await_workers(stack):
    """Wait until the live tables and the indexes have every row."""
    with closing(LiveProjections(stack.settings)) as live:
        live.catch_up([status.name for status in live.statuses()])
    eventually(lambda: not any(lag_by_stage(stack.settings).values()), PATIENCE_S)
    eventually(lambda: not stack.sql("SELECT 1 FROM turnlog_stale_chats"), PATIENCE_S)


def save_exports(settings, folder):
    """Have retention export a user's chat, with its ties to that user."""
    long_ago = datetime.now(UTC) - timedelta(days=9)
    with EventLogWriter("archived", settings=settings) as writer, EventLog("archived", settings=settings) as log:
        event_id = writer.write("session.labelled", {"userId": "ann"}, chat_id="old", created_at=long_ago)
        log.wait_for("old", event_id, PATIENCE_S)
        eventually(lambda: list(log.chats()), PATIENCE_S)
    await_signature(settings, "archived", "old")
    [expiry] = retention.expire(settings, retention.Policy("archived", timedelta(days=1), str(folder)))
    assert not expiry.problem
    await_signature(settings, "archived", "old")


def save_lake(stack, folder):
    """Save a lake that was filled from Postgres, and that ends with a tombstone which is still to be carried out."""
    settings = stack.settings.override(lake_url=str(folder))
    lake = open_lake(settings)
    keeper = Keeper(settings, lake, Timing.within(10), "lake", threading.Event())
    while keeper.do_round():
        pass
    appender = Appender(lake, gather_s=0)
    [offset] = appender.recover([0]).values()
    with EventLogWriter("lake", settings=settings) as writer, EventLog("lake", settings=settings) as log:
        writer.write("note", chat_id="doomed")
        for chat_id in (None, "doomed"):
            appender.write([log.wait_for(chat_id, writer.write("note", chat_id=chat_id), PATIENCE_S)])
        appender.write([next(log.iterate("doomed"))])
        erase(settings, "lake", "doomed")
        appender.write(list(log.iterate("doomed")))
    with connect(settings) as connection:
        [end] = sink_offsets(connection, settings.stamped_topic).values()
    appender.commit({0: Move(offset, end)})


def roll_checkpoints_up(settings):
    """Roll up all but the newest checkpoint, which the checkpointer would do only after some minutes."""
    store = CheckpointStore(settings)
    [series] = store.series()
    with mock.patch.multiple(roll_up, ROLL_UP_EVERY=3, _NEWEST_KEPT=1):
        roll_up.roll_up(store, series)


def save_proofs(settings, folder):
    """Save a bundle, then the store with its artifacts and checkpoints, and the keys that verify them."""
    with EventLog(TENANT, settings=settings) as log:
        (folder / "bundle.jsonl").write_bytes(b"".join(log.export("kept")))
    shutil.copytree(settings.home / "artifacts", folder / "store")
    shutil.copy(settings.home / "public-keys.pem", folder)


def save_database(settings, folder):
    """Save every table as COPY writes it, where each sequence stands, and a digest of each migration."""
    (folder / "database").mkdir()
    with connect(settings) as connection, connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        tables = connection.execute(f"SELECT relname FROM pg_class WHERE {IS_OURS} AND relkind = 'r' ORDER BY oid")
        for place, (table,) in enumerate(tables.fetchall()):
            with connection.cursor().copy(f"COPY {table} TO STDOUT (HEADER)") as rows:
                (folder / "database" / f"{place:02}.{table}.tsv").write_bytes(b"".join(rows))
        sequences = connection.execute("SELECT sequencename, last_value FROM pg_sequences WHERE last_value IS NOT NULL")
        (folder / "sequences.json").write_text(json.dumps(dict(sequences.fetchall())))
    digests = {name: sha256(scripts.script_of(name).encode()).hexdigest() for name in scripts.known_migrations()}
    (folder / "migrations.json").write_text(json.dumps(digests, sort_keys=True))


def save_records(settings, folder):
    """Save the first record of each kind of topic, and the first block that has a dead letter."""
    folder.mkdir()
    topics = (
        settings.events_topic,
        settings.stamped_topic,
        settings.projection_topic("messages"),
        settings.cursors_topic,
    )
    for topic in topics:
        (folder / topic).write_bytes(next(each for each in _records_of(settings, topic) if b"kept" in each))
    with_letters = [each for each in _records_of(settings, settings.stamped_topic) if decode_block(each, 0).letters]
    (folder / f"{settings.stamped_topic}.dead-letters").write_bytes(with_letters[0])


def _records_of(settings, topic):
    starts = {kafka.Partition(topic, 0): 0}
    ends = kafka.end_offsets(kafka.admin(settings), starts)
    return [record.value() for _, batch in read_ranges(settings, "sample", starts, ends) for record in batch.records]


def save_spool(settings, folder):
    """Make a writer spool an event, by giving it a port on which nothing listens. It logs the refusal."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        host, port = unheard.getsockname()
        away = settings.override(bootstrap_servers=f"{host}:{port}", spool_dir=folder)
        with EventLogWriter(TENANT, settings=away) as writer:
            writer.write("note", {"spooled": True}, chat_id="kept")
            writer.close(timeout=0.5)


def make_sample(home, folder):
    """Run a new stack in `home`, and fill the new `folder` with what it has stored."""
    folder.mkdir()
    with running_stack(home, partitions=1) as stack:
        settings = stack.settings
        write_chats(settings)
        write_bills(settings)
        save_exports(settings, folder / "archive")
        write_runs(settings)
        roll_checkpoints_up(settings)
        await_workers(stack)
        save_lake(stack, folder / "lake")
        await_workers(stack)
        hold_a_row(stack)
        save_database(settings, folder)
        save_proofs(settings, folder)
        save_records(settings, folder / "records")
        save_spool(settings, folder / "spool")


def freeze_schemas(folder):
    """Write the canonical form of each Avro schema that no earlier release had."""
    for name in schema_names():
        copy = folder / f"{name}.json"
        if not copy.exists():
            copy.write_text(f"{canonical(current_schema(name)).canonical_form}\n")


def main(version):
    """Write the archive of one release, and its new schemas."""
    stored = Path(__file__).parent
    if (stored / f"{version}.tar.gz").exists():
        sys.exit(f"{version} has a sample already, and a released sample never changes")
    # The sample must not come from, or go to, a cluster of the person who makes it.
    for name in [name for name in os.environ if name.startswith("TURNLOG_") and name != "TURNLOG_CACHE"]:
        del os.environ[name]
    with TemporaryDirectory() as scratch:
        make_sample(Path(scratch, "home"), Path(scratch, "sample"))
        shutil.make_archive(stored / version, "gztar", Path(scratch, "sample"), owner="root", group="root")
    freeze_schemas(stored / "schemas")


if __name__ == "__main__":
    [version] = sys.argv[1:]
    main(version)
