"""Compares what the writers were told with what Postgres and the projections' topics hold.

It imports nothing of turnlog: the hash follows docs/hash.md, and the records their .avsc file.
"""

import io
import json
from hashlib import md5, sha256
from pathlib import Path

import fastavro
import polars as pl
import psycopg
from confluent_kafka import Consumer, KafkaError, TopicPartition
from script import (
    CHATS_PER_WRITER,
    DELTAS_PER_MESSAGE,
    ERASED_ROWS,
    ERASED_TENANT,
    FORGED_TENANT,
    SECRET,
    chat_of,
    event_at,
)

ENTITY = fastavro.parse_schema(json.loads((Path(__file__).parents[2] / "schemas/avro/entity.v1.avsc").read_text()))

_ROWS = """
    SELECT sequence_number, id, event_type, (extract(epoch FROM created_at) * 1000000)::bigint, severity, actor_type,
        payload::text, prev_hash, row_hash
    FROM harness_event_log WHERE tenant_id = %s AND chat_id = %s ORDER BY sequence_number
"""


def problems(database_url, bootstrap_servers, prefix, acknowledged, garbage, erased):
    """`acknowledged` has each writer's number of events; `garbage` the bad records sent; `erased` the chats' ids."""
    lengths = {
        chat_of(writer, first): len(range(first, count, CHATS_PER_WRITER))
        for writer, count in acknowledged.items()
        for first in range(CHATS_PER_WRITER)
    }
    with psycopg.connect(database_url, autocommit=True, prepare_threshold=None) as database:
        for chat, length in lengths.items():
            if problem := _chat_problem(chat, length, database.execute(_ROWS, chat, binary=True).fetchall()):
                yield f"{chat}: {problem}"
        query = "SELECT count(*) FROM harness_event_log WHERE tenant_id NOT IN (%s, %s)"
        [(stored,)] = database.execute(query, [ERASED_TENANT, FORGED_TENANT])
        yield from _erasure_problems(database, erased)
        if stored != sum(lengths.values()):
            yield f"lost or doubled: {stored} rows for {sum(lengths.values())} events"
        letters = sorted(
            bytes(record)
            for (record,) in database.execute("SELECT record FROM turnlog_dead_letters WHERE tenant_id = ''")
        )
        if database.execute(
            "SELECT FROM turnlog_dead_letters WHERE tenant_id NOT IN ('', %s)", [ERASED_TENANT]
        ).rowcount:
            yield "dead letters: a good event is among them"
        if letters != sorted(garbage):
            yield f"dead letters: {len(letters)} for {len(garbage)} bad records"
        query = "SELECT tenant_id, chat_id, key, state->>'content' FROM turnlog_entities WHERE projection = 'messages'"
        in_table = {tuple(key): content for *key, content in database.execute(query)}
        yield from _search_problems(database, lengths)
    expected = {
        (*chat, f"m{start // DELTAS_PER_MESSAGE}"): "".join(
            f"{n} " for n in range(start, min(start + DELTAS_PER_MESSAGE, length))
        )
        for chat, length in lengths.items()
        for start in range(0, length, DELTAS_PER_MESSAGE)
    }
    in_topic = {key: state["content"] for key, state in _compacted(bootstrap_servers, f"{prefix}.projections.messages")}
    counted = {
        key[:2]: state["events"] for key, state in _compacted(bootstrap_servers, f"{prefix}.projections.summary")
    }
    counted = {chat: events for chat, events in counted.items() if chat[0] != FORGED_TENANT}
    lengths |= {(ERASED_TENANT, chat_id): 1 for chat_id in erased}
    for where, found, wanted in (
        ("table", in_table, expected),
        ("topic", in_topic, expected),
        ("summary", counted, lengths),
    ):
        if wrong := sorted(key for key in found.keys() | wanted.keys() if found.get(key) != wanted.get(key)):
            yield f"projection {where}: {len(wrong)} entities differ, the first {wrong[0]}"


def lake_problems(database_url, folder):
    """The lake has the rows that Postgres has, and no file of any version has an erased chat's text."""
    query = """
        SELECT tenant_id, chat_id,
            md5(string_agg(encode(row_hash, 'hex') || payload::text, '' ORDER BY sequence_number))
        FROM harness_event_log WHERE tenant_id <> %s GROUP BY 1, 2
    """
    with psycopg.connect(database_url, autocommit=True, prepare_threshold=None) as database:
        wanted = set(database.execute(query, [FORGED_TENANT]))
    text = (pl.col("row_hash").bin.encode("hex") + pl.col("payload")).sort_by("sequence_number").str.join()
    chats = pl.scan_delta(str(folder)).filter(pl.col("tenant_id") != FORGED_TENANT).group_by("tenant_id", "chat_id")
    found = {(*chat, md5(rows.encode()).hexdigest()) for *chat, rows in chats.agg(text).collect().iter_rows()}
    if found != wanted:
        yield f"lake: {len(found ^ wanted)} chats differ from Postgres's, the first {min(found ^ wanted)[:2]}"
    for file in folder.glob("period=*/*"):
        try:
            has_secret = pl.read_parquet(file, columns=["payload"])["payload"].str.contains(SECRET).any()
        except pl.exceptions.PolarsError:  # It is half written.
            has_secret = True
        if has_secret:
            yield f"lake: {file.name} may have erased rows"


def _search_problems(database, lengths):
    """Each message is indexed once, from its first row to its last, and nothing of an erased chat is."""
    query = """
        SELECT tenant_id, chat_id, sequence_number, last_number FROM turnlog_search_texts
        WHERE piece = 0 AND tenant_id <> %s
    """
    found = database.execute(query, [FORGED_TENANT]).fetchall()
    wanted = [
        (*chat, start + 1, min(start + DELTAS_PER_MESSAGE, length))
        for chat, length in lengths.items()
        for start in range(0, length, DELTAS_PER_MESSAGE)
    ]
    if sorted(found) != sorted(wanted):
        yield f"search: {len(found)} texts for {len(wanted)} messages; see {sorted(set(found) ^ set(wanted))[:2]}"


def _erasure_problems(database, erased):
    query = "SELECT chat_id, sequence_number, event_type, payload->>'rows' FROM harness_event_log WHERE tenant_id = %s"
    tombstones = [(chat_id, ERASED_ROWS + 1, "turnlog.erased", str(ERASED_ROWS)) for chat_id in erased]
    if sorted(database.execute(query, [ERASED_TENANT])) != sorted(tombstones):
        yield "erasure: a chat is not just its tombstone"
    query = "SELECT chat_id, code, record FROM turnlog_dead_letters WHERE tenant_id = %s"
    if set(database.execute(query, [ERASED_TENANT])) != {(chat_id, "chat_erased", b"") for chat_id in erased}:
        yield "erasure: a late event is not refused, or its payload is kept"


def _chat_problem(chat, length, rows):
    previous = bytes(32)
    for position, (number, event_id, *fields, payload, prev_hash, row_hash) in enumerate(rows):
        if number != position + 1:
            return f"gap: row {number} follows {position}"
        if (event_id, json.loads(payload)) != event_at(chat[1], position):
            return f"lost or reordered: row {number} is event {event_id}"
        text = "".join(f"{field}\0" for field in ("turnlog.row.v1", *chat, number, event_id, *fields))
        if (prev_hash, row_hash) != (
            previous,
            sha256(previous + text.encode() + sha256(payload.encode()).digest()).digest(),
        ):
            return f"hash: row {number} is not chained"
        previous = row_hash
    return None if len(rows) == length else f"lost or doubled: {len(rows)} rows for {length} events"


def _compacted(bootstrap_servers, topic):
    """The last record of each key, which is what compaction will leave."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap_servers,
            "group.id": "checker",
            "enable.partition.eof": True,
            "fetch.queue.backoff.ms": 10,
        }
    )
    unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, number, 0) for number in unread])
    last = {}
    while unread:
        for message in consumer.consume(10_000, 0.1):
            if message.error() is None:
                last[message.key()] = message.value()
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
    consumer.close()
    for value in last.values():
        record = fastavro.schemaless_reader(io.BytesIO(value[10:]), ENTITY)
        if record["status"] == "(erased)" and not record["state_json"] and SECRET.encode() not in value:
            continue
        yield (record["tenant_id"], record["chat_id"], record["key"]), json.loads(record["state_json"])
