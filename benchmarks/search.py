"""Searches at 100,000 and a million chats, and what the indexer costs."""

import json
import statistics
import time
from contextlib import closing
from http.client import HTTPConnection

from harness import fresh_stack, own_cluster, turnlog
from http_api.calls import new_key, port_of
from meters import measured
from options import parse_options
from pipeline import warm_up, write_through
from programs import wait_until
from results import Section
from workloads import agent_mix

from turnlog.readers import EventLog
from turnlog.runtime.postgres.tables.stale_chats import add_stale
from turnlog.schemas.indexes import SEARCH

TENANT = "default"
PAGE_HITS = 20
PHRASES = {"a rare word": ("r77", 1), "an id": ("order-77", 1), "a common word": ("please", PAGE_HITS)}
_TRIES = 9

# The rows go straight into the table, without hashes, since only the searches are measured. A chat begins every 2 s.
_ADD_CHATS = """
    INSERT INTO harness_event_log
        (tenant_id, chat_id, sequence_number, id, created_at, event_type, severity, actor_type, payload)
    SELECT %s, 'chat-' || to_char(n, 'FM00000000'), 1, 'first', timestamptz '2026-01-01Z' + n * interval '2s',
        'message.user', 'info', 'user', json_build_object('content', format('Refund order-%%s as R%%s, please', n, n))
    FROM generate_series(%s::integer, %s::integer) AS n
"""
_WAITING = "SELECT count(*) FROM turnlog_stale_chats WHERE index_name IN (SELECT name FROM turnlog_indexes)"


def wait_for_the_indexer(cluster):
    wait_until(lambda: not cluster.value_of(_WAITING), 0.1, 600)


def grow(cluster, chats_before, chats):
    """Add chats of one message each, and have the indexer sweep through them."""
    cluster.database.execute(_ADD_CHATS, [TENANT, chats_before + 1, chats])
    cluster.database.execute("ANALYZE harness_event_log")
    add_stale(cluster.database, SEARCH, TENANT, {}, sweep_after=f"chat-{chats_before:08}")
    wait_for_the_indexer(cluster)
    cluster.database.execute("VACUUM ANALYZE turnlog_search_texts")


def median_ms(search, text, hits):
    times = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        found = search(text)
        times.append(1000 * (time.perf_counter() - start))
        assert len(found) == hits, found
    return statistics.median(times)


def searches(options, servers):
    with (
        own_cluster("indexer", "server") as cluster,
        Section("search") as section,
        EventLog(TENANT) as log,
        closing(HTTPConnection("127.0.0.1", port_of(cluster))) as http,
    ):
        headers = {"Authorization": f"Bearer {new_key(TENANT, 10_000)}"}

        def over_http(text):
            http.request("GET", f"/v1/search?text={text}&limit={PAGE_HITS}", headers=headers)
            return json.load(http.getresponse())["hits"]

        ways = {
            "Python": lambda text: log.search(text, limit=PAGE_HITS).hits,
            "CLI": lambda text: turnlog("search", text, "--json", "--limit", PAGE_HITS).splitlines(),
            "HTTP": over_http,
        }
        sizes = [options.scaled(100_000), options.scaled(1_000_000)]
        for chats_before, chats in zip([0, *sizes], sizes, strict=False):
            with measured(section, f"loading to {chats:,} chats", chats - chats_before, servers, "chat"):
                grow(cluster, chats_before, chats)
            for way, search in ways.items():
                http.close()  # The server ends a connection that has been idle.
                for name, (text, hits) in PHRASES.items():
                    section.add(f"{name}, {way}, {chats:,} chats: ms", median_ms(search, text, hits))


def indexing(options, servers):
    """Write a burst of the agent mix with and without an indexer, and then let that indexer catch up."""
    events = options.scaled(200_000)
    with Section("the indexer on the agent mix") as section:
        for run, side in options.turns(["without", "with"]):
            roles = ["indexer"] if side == "with" else []
            with own_cluster("stamper", "sink", *roles) as cluster:
                warm_up(cluster, servers)
                if not roles:
                    write_through(section, "writing without", cluster, servers, agent_mix(events, seed=run))
                    continue
                wait_for_the_indexer(cluster)
                processes = {"indexer": cluster.processes["indexer"], "postgres": servers["postgres"]}
                mix = list(agent_mix(events, seed=run))
                with measured(section, "written and indexed", events, processes):
                    write_through(section, "writing with", cluster, servers, mix)
                    wait_for_the_indexer(cluster)
        section.add_ratio("writing with to without", "writing with: events/s", "writing without: events/s")


PARTS = {"searches": searches, "indexing": indexing}

if __name__ == "__main__":
    given = parse_options(__doc__, PARTS)
    with fresh_stack() as stack_servers:
        for part in given.parts:
            PARTS[part](given, stack_servers)
