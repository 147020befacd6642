"""Keep a sample of every stored format, for later releases to open. Usage, on a new local stack: make_sample.py NAME"""

import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path

from turnlog.operations.projections import LiveProjections
from turnlog.operations.removal.erasure import Eraser
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import Settings, kafka
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.worker.ranges import read_ranges

TABLES = (
    *("turnlog_migrations", "turnlog_topics", "turnlog_sink_offsets", "harness_event_log", "turnlog_dead_letters"),
    *("turnlog_projections", "turnlog_entities", "turnlog_removals"),
)

settings, folder = Settings.load(), Path(__file__).with_name(sys.argv[1])
with EventLogWriter("sample", manifest={"agent": "é"}) as writer, EventLog("sample") as log:
    writer.write("message.user", {"messageId": "m", "content": "nul \0, é"}, chat_id="kept", id="1", session_id="s")
    writer.write("message.user", {"content": "a conflict"}, chat_id="kept", id="1")
    last = writer.write("tool.completed", {"result": "a" * 270_000}, chat_id="kept", tool_call_id="t", duration_ms=1.5)
    log.wait_for("kept", last), log.wait_for("erased", writer.write("note", chat_id="erased"))
    with Eraser(settings, "sample") as eraser, closing(LiveProjections(settings)) as live:
        eraser.erase_chat("erased", "the sample")
        live.catch_up(["messages", "summary"])
    assert log.verify("erased")
    for name in ("database", "records"):
        (folder / name).mkdir(parents=True)
    (folder / "bundle.jsonl").write_bytes(b"".join(log.export("kept")))

unheard = socket.socket()
unheard.bind(("127.0.0.1", 0))
shutil.copytree(settings.home / "artifacts", folder / "store")
shutil.copy(settings.home / "public-keys.pem", folder)
with connect(settings) as connection:
    for place, table in enumerate(TABLES):
        with connection.cursor().copy(f"COPY {table} TO STDOUT (HEADER)") as rows:
            (folder / f"database/{place}.{table}.tsv").write_bytes(b"".join(rows))
for topic in (
    settings.events_topic,
    settings.stamped_topic,
    settings.dead_letters_topic,
    settings.projection_topic("messages"),
):
    starts = {kafka.Partition(topic, number): 0 for number in range(8)}
    batches = read_ranges(settings, "sample", starts, kafka.end_offsets(kafka.admin(settings), starts))
    [value, *_] = [
        each.value() for _, batch in batches for each in batch.records if each.key().startswith(b"sample\0kept")
    ]
    (folder / "records" / topic).write_bytes(value)
with EventLogWriter(
    "sample",
    settings=Settings.load(bootstrap_servers=f"127.0.0.1:{unheard.getsockname()[1]}", spool_dir=folder / "spool"),
) as away:
    away.write("note", {"spooled": True}, chat_id="kept")
    away.close(0.5)
shutil.make_archive(folder, "gztar", folder, owner="root", group="root")
shutil.rmtree(folder)
