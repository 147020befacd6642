"""No Kafka: a transaction and an advisory lock for each event, with the head read under the lock."""

import psycopg
from peers.stamping import INSERT, NO_HEAD, stamp

_HEAD = """
    SELECT sequence_number, encode(row_hash, 'hex') FROM harness_event_log
    WHERE (tenant_id, chat_id) = (%s, %s) ORDER BY sequence_number DESC LIMIT 1
"""


def store(database_url, events):
    with psycopg.connect(database_url, options="-c enable_seqscan=off") as database:
        for event in events:
            chat = event["tenant_id"], event["chat_id"]
            database.execute("SELECT pg_advisory_xact_lock(hashtext(%s), hashtext(%s))", chat)
            values, _ = stamp(event, database.execute(_HEAD, chat).fetchone() or NO_HEAD)
            database.execute(f"{INSERT} ON CONFLICT DO NOTHING", values)
            database.commit()
