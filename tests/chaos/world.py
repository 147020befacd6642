"""The processes of a chaos run: Kafka and Postgres behind proxies, two workers of each kind, and the writers."""

import base64
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import forgeries
import psutil
import psycopg
from checker import lake_problems, problems
from confluent_kafka import KafkaException, murmur2
from proxy import Proxy
from psycopg.conninfo import make_conninfo
from script import ERASED_ROWS, ERASED_TENANT, FORGED_TENANT, SECRET, acknowledged

from support.blocks import block_of
from support.brokers import jars_of
from support.poolers import pooler_service
from support.samples import event
from turnlog.deploy.local.kafka_node import kafka_service
from turnlog.deploy.local.postgres_node import database_url, postgres_service
from turnlog.deploy.local.service import Service
from turnlog.deploy.local.state import StackState
from turnlog.integrity.stretches import holes_in
from turnlog.operations.projections import LiveProjections
from turnlog.operations.removal.erasure import request_event
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.readers.verification.anchors import Anchors
from turnlog.runtime import Settings, kafka
from turnlog.runtime.checkpoints import new_signing_key
from turnlog.runtime.lake.table import FILLED, Lake
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.runtime.worker.lag import lag_by_stage
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import record_key
from turnlog.schemas.records.removal import ERASED, RemovalRequest

HERE = Path(__file__).parent
ROLES = ("stamper", "sink", "projector", "checkpointer", "indexer", "lake")
WRITERS = range(3)
PARTITIONS = 4
LAKE_ERASURE_S = 20
# For each login. It is fewer than the sinks' connections, so that they take turns.
POOLED_SESSIONS = 6
AWAY = (KafkaException, TurnlogError, psycopg.OperationalError)
_STALE_CHATS = "SELECT FROM turnlog_stale_chats JOIN turnlog_indexes ON name = index_name LIMIT 1"


class World:
    def __init__(self, folder, seed, rate):
        self.folder, self.seed, self.rate = folder, seed, rate
        self.services, self.held, self.garbage, self.erased, self.proxies = {}, set(), [], [], {}
        self.memory = {role: [] for role in ROLES}
        self.takeovers_s, self.forged = [], []
        self._sampled_at = 0
        self._cleanup = ExitStack()

    def start_servers(self, brokers, *, pooled=False, postgres=None, kafka_version="newest"):
        """`postgres` is a major version. With `pooled`, every client goes through PgBouncer."""
        state = StackState()
        state.choose_ports([f"{kind}{n}" for kind in ("kafka", "proxy", "controller") for n in range(brokers + 1)])
        ports, numbers = state.ports, range(1, brokers + 1)
        voters = ",".join(f"{n}@127.0.0.1:{ports[f'controller{n}']}" for n in numbers)
        cluster_id = base64.urlsafe_b64encode(bytes(range(16))).decode().rstrip("=") if brokers > 1 else None
        for n in numbers:
            properties = f"""
                node.id={n}
                controller.quorum.voters={voters}
                advertised.listeners=PLAINTEXT://127.0.0.1:{ports[f"proxy{n}"]}
                offsets.topic.replication.factor={brokers}
                {"broker.session.timeout.ms=4000" if brokers > 1 else ""}
            """
            self.proxies[f"kafka-{n}"] = Proxy(ports[f"proxy{n}"], ports[f"kafka{n}"])
            self.add(
                f"kafka-{n}",
                kafka_service(
                    self.folder / f"kafka-{n}",
                    ports[f"kafka{n}"],
                    ports[f"controller{n}"],
                    properties,
                    cluster_id,
                    jars=jars_of(kafka_version),
                ),
            )
        # The proxy is the database's address, which a failover moves to another server.
        self.proxies["postgres"] = Proxy(ports["proxy0"], ports["kafka0"])
        self.postgres_folder = self.folder / "postgres"
        self.postgres_url = database_url(ports["kafka0"], state.password)
        self.add("postgres", postgres_service(self.postgres_folder, ports["kafka0"], state.password, postgres))
        url = database_url(ports["proxy0"], state.password)
        if pooled:
            self.add("pooler", self._cleanup.enter_context(pooler_service(url, ports["controller0"], POOLED_SESSIONS)))
            url = database_url(ports["controller0"], state.password)
        self.wait(lambda: all(service.is_ready() for service in self.services.values()))
        self.settings = Settings(
            home=self.folder,
            bootstrap_servers=",".join(f"127.0.0.1:{ports[f'proxy{n}']}" for n in numbers),
            database_url=url,
            partitions=PARTITIONS,
            artifact_url=str(self.folder / "store"),
        )
        new_signing_key(self.settings)
        self.admin = kafka.admin(self.settings)
        self.wait(lambda: len(self.admin.list_topics(timeout=5).brokers) == brokers)

    def start_load(self, bugs=None, copies="ab"):
        self.environment = os.environ | {
            f"TURNLOG_{name.upper()}": str(getattr(self.settings, name))
            for name in ("home", "bootstrap_servers", "database_url", "topic_prefix", "partitions", "artifact_url")
        }
        self.lake = self.folder / f"{self.settings.topic_prefix}-lake"
        self.environment |= {"TURNLOG_LAKE_URL": str(self.lake), "TURNLOG_LAKE_ERASURE_SECONDS": str(LAKE_ERASURE_S)}
        migrated = self.turnlog("migrate")
        assert migrated.returncode == 0, migrated.stderr
        self._create_logins()
        for role in ROLES:
            for copy in copies:
                self.add_worker(role, copy, *filter(None, [(bugs or {}).get(role)]))
        for writer in WRITERS:
            rate = self.rate // 10 if writer == 0 else self.rate * 9 // 20
            self._add_script(f"writer-{writer}", "load.py", self.folder, writer, rate, self.seed)

    def _create_logins(self):
        with connect(self.settings) as connection:
            for role in ROLES:
                with suppress(psycopg.errors.DuplicateObject):
                    connection.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{role}' IN ROLE turnlog_{role}")

    def add_worker(self, role, copy, *bug):
        """It has a login with just its role's rights."""
        url = make_conninfo(self.settings.database_url, user=role, password=role)
        self._add_script(f"{role}-{copy}", "worker.py", role, self.folder / f"order-{role}-{copy}", *bug, url=url)

    def _add_script(self, name, script, *arguments, url=None):
        # Workers "b" have a stable id and the others do not, so that both ways of taking over are used.
        environment = self.environment | ({"TURNLOG_WORKER_ID": name} if name.endswith("-b") else {})
        if url:
            environment["TURNLOG_DATABASE_URL"] = url
        self.add(
            name, Service(name, [sys.executable, HERE / script, *map(str, arguments)], options={"env": environment})
        )

    def add(self, name, service):
        self.services[name] = service
        service.start(self.folder / f"{name}.log")

    def tend(self):
        """Start again whatever has died, as a supervisor would, and note the workers' memory."""
        for name, service in self.services.items():
            if (
                name not in self.held
                and service.has_exited
                and not (name.startswith("writer") and service.process.returncode == 0)
            ):
                service.start(self.folder / f"{name}.log")
        if time.monotonic() > self._sampled_at + 1:
            self._sampled_at = time.monotonic()
            for role in ROLES:
                with suppress(KeyError, psutil.Error):
                    self.memory[role].append(
                        psutil.Process(self.services[f"{role}-a"].process.pid).memory_info().rss >> 20
                    )

    def wait(self, condition, timeout=240):
        deadline = time.monotonic() + timeout
        while True:
            with suppress(*AWAY):
                if condition():
                    return
            assert time.monotonic() < deadline, f"the run is stuck; see the logs in {self.folder}"
            time.sleep(0.2)
            self.tend()

    def pause(self, seconds):
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until)

    def kill(self, name):
        """With its children, as a power cut would."""
        process = self.services[name].process
        with suppress(psutil.NoSuchProcess):
            for each in [*psutil.Process(process.pid).children(), process] if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def acknowledged(self):
        return {writer: acknowledged(self.folder, writer) for writer in WRITERS}

    def send_garbage(self):
        record = f"garbage {len(self.garbage)}".encode()
        self.garbage.append(record)
        producer = kafka.producer(self.settings, {"message.timeout.ms": 0})
        producer.produce(self.settings.events_topic, record, partition=len(self.garbage) % PARTITIONS)
        self.wait(lambda: producer.flush(0.5) == 0)

    def send_void_block(self):
        ghost = event("ghost", tenant_id="zombie", chat_id="void")
        producer = kafka.producer(self.settings, {"message.timeout.ms": 0})
        partition = murmur2(record_key(ghost.tenant_id, ghost.chat_id), PARTITIONS)
        producer.produce(self.settings.stamped_topic, block_of([ghost], expected_offset=-1), partition=partition)
        self.wait(lambda: producer.flush(0.5) == 0)

    def finish(self):
        """Let the writers end and the workers catch up, and return what the checker finds."""
        (self.folder / "stop").touch()
        self.wait(lambda: all(self.services[f"writer-{writer}"].process.poll() == 0 for writer in WRITERS))
        self.wait(lambda: lag_by_stage(self.settings)["stamper"] == 0, timeout=600)
        self.wait(self._projections_are_current, timeout=600)
        self.wait(self._indexes_are_current, timeout=600)
        self.pause(6)  # for the projectors to overtake a zombie's records
        settings = self.settings
        written = self.acknowledged(), self.garbage, self.erased
        found = list(problems(settings.database_url, settings.bootstrap_servers, settings.topic_prefix, *written))
        return found or list(forgeries.problems(self)) or self._unanchored_chats() or self._lake_problems()

    def _lake_problems(self):
        self.wait(self.lake_is_current, timeout=600)
        give_up_at = time.monotonic() + 3 * LAKE_ERASURE_S  # A keeper that has taken over counts its time anew.
        found = []

        def is_settled():
            # A file can be deleted while it is read.
            with suppress(OSError):
                found[:] = lake_problems(self.settings.database_url, self.lake)
                return not found or time.monotonic() > give_up_at

        self.wait(is_settled, timeout=600)
        return found

    def lake_is_current(self):
        lake = Lake(str(self.lake))
        with connect(self.settings) as connection:
            stored = sink_offsets(connection, self.settings.stamped_topic)
        appended = lake.offsets(partition.number for partition in stored)
        return lake.counter(FILLED) and all(appended[at.number] >= offset for at, offset in stored.items())

    def _unanchored_chats(self):
        """Once the checkpointers have caught up, every chat must verify up to its head."""
        with connect(self.settings) as connection:
            lengths = log_table.chat_lengths(connection, ("", ""), 10_000)
        lengths = {chat: length for chat, length in lengths.items() if chat[0] != FORGED_TENANT}
        anchors = {tenant: Anchors(self.settings, tenant) for tenant, _ in lengths}

        def is_anchored(tenant, chat_id, length):
            coverage = anchors[tenant].coverage(chat_id)
            stretches = coverage.stretches_of(chat_id)
            # Retention may have taken the chat's last rows from Kafka before a checkpointer came to them.
            return all(coverage.losses_in(chat_id, hole) for hole in holes_in(stretches, length, length))

        self.wait(lambda: all(is_anchored(*chat, length) for chat, length in lengths.items()), timeout=60)
        found = []
        for tenant in anchors:
            with EventLog(tenant, settings=self.settings) as log:
                found += [f"{tenant}: {result}" for result in log.verify_all() if not result]
        return found

    def erase_a_chat(self):
        """Its events, the request and a late resend. It does not wait, so the next fault hits them on their way."""
        self.erased.append(chat_id := f"doomed-{len(self.erased)}")
        with EventLogWriter(ERASED_TENANT, settings=self.settings.override(spool_max_bytes=0)) as writer:
            for number in range(ERASED_ROWS):
                writer.write("content.delta", {"messageId": SECRET, "delta": SECRET}, chat_id=chat_id, id=str(number))
            self.wait(lambda: writer.flush(0.5))
            self.pause(0.5)
            writer.send(request_event(ERASED_TENANT, chat_id, ERASED, RemovalRequest("chaos")))
            writer.write("content.delta", {"messageId": SECRET, "delta": SECRET}, chat_id=chat_id, id="0")
            self.wait(lambda: writer.flush(0.5))

    def _projections_are_current(self):
        with closing(LiveProjections(self.settings, timeout_s=3)) as live:
            live.catch_up(["messages", "summary"])
        return not any(lag_by_stage(self.settings).values())

    def _indexes_are_current(self):
        with connect(self.settings) as connection:
            return not connection.execute(_STALE_CHATS).rowcount

    def stop(self, *prefixes):
        for name in [name for name in self.services if name.startswith(prefixes or "")][::-1]:
            if name in ("postgres", "standby") and not self.services[name].has_exited:
                self.services[name].process.send_signal(signal.SIGQUIT)  # it then frees its shared memory
                self.services[name].process.wait()
            self.kill(name)
            del self.services[name]

    def close(self):
        self.stop()
        for proxy in self.proxies.values():
            proxy.close()
        self._cleanup.close()

    def turnlog(self, *arguments):
        return subprocess.run(
            [sys.executable, "-P", "-m", "turnlog.cli", *arguments],
            env=self.environment,
            capture_output=True,
            text=True,
        )
