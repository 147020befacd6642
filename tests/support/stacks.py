"""This module drives real stacks from tests."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import psycopg
from confluent_kafka import Producer
from psycopg.conninfo import make_conninfo

from turnlog.runtime import Settings
from turnlog.runtime.environment import kafka_variables

TURNLOG = [sys.executable, "-P", "-m", "turnlog.cli"]
_SHOWN_CHARS = 2000


def eventually(condition, timeout=60):
    """Call `condition` until its result is true, and return that result. The test fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        if result := condition():
            return result
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


@contextmanager
def running_stack(home, **settings):
    """Run a local stack with its workers for the length of a `with` block, and assert that none logs a traceback."""
    stack = Deployment(home, **settings)
    try:
        stack.run("up", "--detach")
        yield stack
        for log_file in home.glob("logs/*.log"):
            assert "Traceback" not in log_file.read_text()
    finally:
        stack.run("down")


@contextmanager
def new_database(stack, options=""):
    """Give the name and the address of a new database, and drop it afterwards. `options` are for CREATE DATABASE."""
    name = f"test_{uuid.uuid4().hex[:8]}"
    stack.sql(f"CREATE DATABASE {name} {options}")
    try:
        yield name, make_conninfo(stack.settings.database_address(), dbname=name)
    finally:
        stack.sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def own_cluster(stack, home, database_options="", partitions=2, **settings):
    """Give a cluster on the stack's servers that has not been migrated. Afterwards, end its workers."""
    with new_database(stack, database_options) as (name, database_url):
        cluster = Cluster(
            home,
            bootstrap_servers=stack.settings.kafka_address(),
            kafka=stack.settings.kafka_login(),
            database_url=database_url,
            topic_prefix=name,
            partitions=partitions,
            **settings,
        )
        try:
            yield cluster
        finally:
            for worker in cluster.workers:
                worker.kill()
                worker.wait()


class Deployment:
    """A deployment is a Kafka and a Postgres, as the command line and the Python API reach them."""

    def __init__(self, home, kafka=None, **settings):
        self.home = home
        self.settings = Settings(home=home, kafka=kafka or {}, **settings)
        variables = {f"TURNLOG_{name.upper()}": str(value) for name, value in {"home": home, **settings}.items()}
        self.environment = os.environ | variables | kafka_variables(self.settings.kafka)

    def run(self, *arguments, status=0, input=""):
        """Run a `turnlog` command, assert its exit status and that it prints no traceback, and return the process."""
        command = [*TURNLOG, *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, input=input, capture_output=True, encoding="utf-8")
        assert done.returncode == status, done.stdout[-_SHOWN_CHARS:] + done.stderr[-_SHOWN_CHARS:]
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        """Run a `turnlog` command, and return the JSON value on each line that it prints."""
        return [json.loads(line) for line in self.run(*arguments, **options).stdout.split("\n") if line]

    def spawn(self, *arguments, environment=None, **options):
        """Start a `turnlog` command, and return its process without waiting."""
        return subprocess.Popen([*TURNLOG, *map(str, arguments)], env=self.environment | (environment or {}), **options)

    def pids(self):
        """Return the id of each of the stack's processes by its name, or None for one that is not running."""
        [status] = self.json("status", "--json")
        return {name: process["pid"] for name, process in status["processes"].items()}

    def sql(self, query, *parameters, unguarded=False):
        """Run a statement, and return its rows if it has any. `unguarded` turns off the tables' triggers."""
        with psycopg.connect(self.settings.database_address(), autocommit=True) as connection:
            if unguarded:
                connection.execute("SET session_replication_role = replica")
            cursor = connection.execute(query, parameters or None)
            return None if cursor.description is None else cursor.fetchall()

    def count(self, tenant):
        """Return how many rows a tenant has."""
        [(rows,)] = self.sql("SELECT count(*) FROM harness_event_log WHERE tenant_id = %s", tenant)
        return rows

    def producer(self, **config):
        """Return a plain Kafka producer, with any further librdkafka settings."""
        defaults = {
            **self.settings.kafka_config(),
            "message.max.bytes": 10**8,
            "enable.idempotence": True,
        }
        return Producer(defaults | config)

    def produce(self, partition, *records, topic=None):
        """Send records to a partition as a client other than the writer would. The default topic is the events'."""
        topic = topic or self.settings.events_topic
        producer = self.producer(**{"compression.type": "zstd"})
        errors = []
        for record in records:
            producer.produce(topic, record, partition=partition, on_delivery=lambda error, _: errors.append(error))
        unconfirmed = producer.flush(30)
        assert unconfirmed == 0
        assert errors == [None] * len(records)


class Cluster(Deployment):
    """This stands for a user's own cluster: a database and topics for one test, which starts its own workers."""

    def __init__(self, home, **settings):
        super().__init__(home, **settings)
        self.workers = []

    def start(self, role, worker_id=None, **environment):
        """Start a worker in a role, with any further environment variables, and return its process."""
        environment.setdefault("TURNLOG_WORKER_ID", worker_id or role)
        with (self.home / f"{role}.log").open("ab") as output:
            worker = self.spawn("run", role, environment=environment, stderr=output)
        self.workers.append(worker)
        return worker

    def said(self, role):
        """Return everything that the workers in a role have logged."""
        return (self.home / f"{role}.log").read_text()
