"""A month's costs over a million calls, beside release 0.1.0 reading the same rows."""

import json
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection

from harness import fresh_stack, own_cluster
from http_api.calls import new_key, port_of
from meters import measured
from options import parse_options
from programs import CURRENT, RELEASE
from results import Section
from search import wait_for_the_indexer

from turnlog.readers import EventLog
from turnlog.runtime.postgres.tables.stale_chats import add_stale
from turnlog.schemas.indexes import USAGE

TENANT = "default"
SINCE = "2026-01-01"
BEFORE = "2026-02-01"
FIGURES = ("day", "model", "inputTokens", "cachedInputTokens", "outputTokens", "costUsd", "pricedCalls")

# The rows go straight into the table, without hashes. A chat has ten calls, of models with tiers and off-peak prices.
_ADD_CALLS = """
    INSERT INTO harness_event_log
        (tenant_id, chat_id, sequence_number, id, created_at, event_type, severity, actor_type, payload)
    SELECT %(tenant)s, 'chat-' || to_char(n / 10, 'FM00000000'), n %% 10 + 1, n::text,
        timestamptz '2026-01-01Z' + n * interval '31 days' / %(calls)s, 'harness.model.responded', 'info', 'system',
        json_build_object(
            'model', json_build_object(
                'provider', (ARRAY['openai', 'anthropic', 'google', 'deepseek'])[n %% 4 + 1],
                'modelId', (ARRAY['gpt-4o-mini', 'claude-sonnet-4-5', 'gemini-2.5-pro', 'deepseek-chat'])[n %% 4 + 1]
            ),
            'responseId', md5(n::text),
            'response', json_build_object('text', repeat('word ', 40), 'usage', json_build_object(
                'inputTokens', tokens, 'cachedInputTokens', tokens / 3, 'outputTokens', n %% 8000
            ))
        )
    FROM generate_series(0, %(calls)s - 1) AS n, abs(hashint4(n) %% 400000) AS tokens
"""


def on_the_command_line(version):
    program = version.cli("costs", "--since", SINCE, "--before", BEFORE)
    printed = subprocess.check_output(program.command, env=program.environment(), text=True)
    return [[json.loads(line, parse_float=str)[name] for name in FIGURES] for line in printed.splitlines()]


def compare(options, servers):
    calls = options.scaled(1_000_000)
    with (
        own_cluster("indexer", "server") as cluster,
        Section(f"a month's costs over {calls:,} calls") as section,
        EventLog(TENANT) as log,
    ):
        cluster.database.execute(_ADD_CALLS, {"tenant": TENANT, "calls": calls})
        cluster.database.execute("VACUUM ANALYZE harness_event_log")
        with measured(section, "indexing", calls, servers | {"indexer": cluster.processes["indexer"]}, "call"):
            add_stale(cluster.database, USAGE, TENANT, {}, sweep_after="")
            wait_for_the_indexer(cluster)
        cluster.database.execute("VACUUM ANALYZE turnlog_calls")
        headers = {"Authorization": f"Bearer {new_key(TENANT, 10_000)}"}

        def over_http():
            with closing(HTTPConnection("127.0.0.1", port_of(cluster))) as http:
                http.request("GET", f"/v1/costs?since={SINCE}&before={BEFORE}", headers=headers)
                return json.load(http.getresponse())["costs"]

        ways = {
            "0.1.0, CLI": lambda: on_the_command_line(RELEASE),
            "CLI": lambda: on_the_command_line(CURRENT),
            "Python": lambda: log.costs(since=SINCE, before=BEFORE),
            "HTTP": over_http,
            "Python, by user": lambda: log.costs(["user"], since=SINCE, before=BEFORE),
            "Python, models": lambda: log.model_stats(since=SINCE, before=BEFORE),
        }
        answers = {}
        for _, way in options.turns(ways):
            start = time.perf_counter()
            answers[way] = ways[way]()
            section.add(f"{way}: s", time.perf_counter() - start)
        assert answers["CLI"] == answers["0.1.0, CLI"]
        assert len(answers["HTTP"]) == len(answers["Python"]) == len(answers["CLI"]) > 0
        section.add_ratio("the CLI's time to 0.1.0's", "CLI: s", "0.1.0, CLI: s")


if __name__ == "__main__":
    given = parse_options(__doc__, {"compare": compare})
    with fresh_stack() as stack_servers:
        compare(given, stack_servers)
