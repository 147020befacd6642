"""Driving real stacks from tests."""

import json
import os
import subprocess
import sys
import time

import psycopg
from confluent_kafka import Producer

from turnlog.runtime import Settings

TURNLOG = [sys.executable, "-P", "-m", "turnlog.cli"]


def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


class Deployment:
    """A Kafka and a Postgres, as the command line and the Python API reach them."""

    def __init__(self, home, **settings):
        self.home = home
        self.settings = Settings(home=home, **settings)
        variables = {f"TURNLOG_{name.upper()}": str(value) for name, value in {"home": home, **settings}.items()}
        self.environment = os.environ | variables

    def run(self, *arguments, status=0, input=""):
        command = [*TURNLOG, *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, input=input, capture_output=True, encoding="utf-8")
        assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, **options).stdout.split("\n") if line]

    def spawn(self, *arguments, environment=None, **options):
        return subprocess.Popen([*TURNLOG, *map(str, arguments)], env=self.environment | (environment or {}), **options)

    def pids(self):
        return {name: each["pid"] for name, each in self.json("status", "--json")[0]["processes"].items()}

    def sql(self, query, *parameters, unguarded=False):
        with psycopg.connect(self.settings.database_address(), autocommit=True) as connection:
            if unguarded:
                connection.execute("SET session_replication_role = replica")
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def count(self, tenant):
        return self.sql("SELECT count(*) FROM harness_event_log WHERE tenant_id = %s", tenant)[0][0]

    def producer(self, **config):
        address = self.settings.kafka_address()
        return Producer(
            {"bootstrap.servers": address, "message.max.bytes": 10**8, "enable.idempotence": True, **config}
        )

    def produce(self, partition, *records, topic=None):
        """As a client that is not our writer."""
        producer, errors = self.producer(**{"compression.type": "zstd"}), []
        for record in records:
            producer.produce(
                topic or self.settings.events_topic, record, None, partition, lambda e, _: errors.append(e)
            )
        assert (producer.flush(30), errors) == (0, [None] * len(records))


class Cluster(Deployment):
    """A user's own cluster: a database and topics for one test, which starts the workers that it wants."""

    def __init__(self, home, **settings):
        super().__init__(home, **settings)
        self.workers = []

    def start(self, role, worker_id=None, **environment):
        environment.setdefault("TURNLOG_WORKER_ID", worker_id or role)
        with (self.home / f"{role}.log").open("ab") as output:
            self.workers.append(self.spawn("run", role, environment=environment, stderr=output))
        return self.workers[-1]

    def said(self, role):
        return (self.home / f"{role}.log").read_text()
