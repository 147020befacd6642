"""The readers on a chat of a million rows, beside a bare fetch of those rows."""

import subprocess
import sys
import time
from collections import deque

from harness import fresh_stack, own_cluster
from results import Section
from workloads import agent_mix

from turnlog.producers import EventLogWriter

ROWS, RUNS = 1_000_000, range(3)
_OPEN = "from turnlog.readers import EventLog; log = EventLog('tenant-0')\n"
_READERS = {
    "bare psycopg fetch": """
import os, psycopg
query = "SELECT * FROM harness_event_log WHERE (tenant_id, chat_id) = ('tenant-0', 'chat-0') ORDER BY sequence_number"
cursor = psycopg.connect(os.environ["TURNLOG_DATABASE_URL"]).cursor("pages", binary=True).execute(query)
assert sum(map(len, iter(lambda: cursor.fetchmany(1000), []))) == ROWS  # faster than fetchall()
""",
    "iterate": _OPEN + "assert sum(1 for _ in log.iterate('chat-0')) == ROWS",
    "hydrate": _OPEN + "assert log.hydrate('chat-0').sequence_number == ROWS",
    "verify": _OPEN + "assert log.verify('chat-0').rows == ROWS",
    "turnlog events": """
import sys; from turnlog.cli.main import main
sys.argv[1:] = ["events", "chat-0", "--tenant", "tenant-0"]; main()
""",
}
_REPORT_PEAK = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
"""


def fill(cluster):
    with EventLogWriter() as writer:
        written = (writer.write(kind, payload, **optional) for kind, payload, optional in agent_mix(ROWS, 1))
        [last_id] = deque(written, 1)
    cluster.wait_until_stored([("tenant-0", "chat-0", last_id)])
    cluster.database.execute("VACUUM ANALYZE harness_event_log")


def main():
    with fresh_stack(), own_cluster("stamper", "sink") as cluster, Section(f"reading {ROWS:,} rows") as section:
        fill(cluster)
        for _ in RUNS:
            for name, script in _READERS.items():
                command, start = (
                    [sys.executable, "-P", "-c", f"ROWS = {ROWS}{_REPORT_PEAK}{script}"],
                    time.perf_counter(),
                )
                done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
                section.add(f"{name}: rows/s", ROWS / (time.perf_counter() - start))
                section.add(f"{name}: peak memory, MiB", int(done.stderr) / 1024)
        for name in list(_READERS)[1:]:
            share = section.median(f"{name}: rows/s") / section.median("bare psycopg fetch: rows/s")
            section.add(f"{name}: share of the bare fetch, %", 100 * share)


if __name__ == "__main__":
    main()
