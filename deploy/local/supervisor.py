"""Running the local stack: start each process, start it again if it dies, and leave none behind."""

import fcntl
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from turnlog.deploy.local.kafka_node import kafka_service
from turnlog.deploy.local.postgres_node import database_url, postgres_service
from turnlog.deploy.local.probes import problem_at
from turnlog.deploy.local.programs import StackError
from turnlog.deploy.local.service import Service
from turnlog.deploy.local.state import ProcessId, StackState
from turnlog.runtime import Settings
from turnlog.runtime.checkpoints import new_signing_key, signing_key_file
from turnlog.runtime.environment import variable, with_variables
from turnlog.runtime.migrate import migrate
from turnlog.schemas.ids import derive_id

WORKERS = ("stamper", "sink", "projector", "checkpointer", "server")
# -P keeps the working folder out of the import path.
TURNLOG = (sys.executable, "-P", "-m", "turnlog.cli")
_LOCAL_PARTITIONS = 8
_START_TIMEOUT_S = 180
_STOP_TIMEOUT_S = 15
_MAX_BACKOFF_S = 10

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings, *, workers: bool) -> None:
        self._settings, self._with_workers = settings, workers
        self._state = StackState()
        self._services: list[Service] = []
        self._started_at: dict[str, float] = {}
        self._backoff_s: dict[str, float] = {}

    def run(self, on_ready: Callable[[], None]) -> None:
        """Returns after SIGINT, SIGTERM or SIGHUP."""
        (self._settings.home / "logs").mkdir(mode=0o700, exist_ok=True)
        with (self._settings.home / "stack.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StackError(f"the stack in {self._settings.home} is already running") from None
            self._state = StackState.read(self._settings.stack_file)
            stop_processes(self._state)  # those of a supervisor that was killed
            self._state.supervisor, self._state.ready, self._state.processes = (
                ProcessId.of(os.getpid()),
                False,
                {},
            )
            _on_stop_signals(_interrupt)
            try:
                self._start()
                on_ready()
                while True:
                    time.sleep(0.2)
                    self._restart_dead()
            except KeyboardInterrupt:
                log.info("stopping")
            finally:
                _on_stop_signals(signal.SIG_IGN)
                self._stop()

    def _start(self) -> None:
        given, state = self._settings, self._state
        state.choose_ports(["kafka", "controller", "postgres", "http", *WORKERS])
        state.bootstrap_servers = given.bootstrap_servers or f"127.0.0.1:{state.ports['kafka']}"
        state.http_url = None
        state.runs_kafka = not given.bootstrap_servers
        state.database_url = given.database_url or database_url(state.ports["postgres"], state.password)
        self._save()
        if not given.bootstrap_servers:
            self._add(kafka_service(given.home / "kafka", state.ports["kafka"], state.ports["controller"]))
        if not given.database_url:
            self._add(postgres_service(given.home / "postgres", state.ports["postgres"], state.password))
        self._await_ready()
        if self._with_workers:
            self._start_workers()
        state.ready = True
        self._save()

    def _start_workers(self) -> None:
        given, state = self._settings, self._state
        migrate(given if given.bootstrap_servers else given.override(partitions=given.partitions or _LOCAL_PARTITIONS))
        # Stacks on several machines may share a cluster, so the id comes from something that is this one's alone.
        worker_id = given.worker_id or derive_id(state.password)
        port = given.http_port if variable("http_port") else state.ports["http"]
        ours = {"HOME": given.home, "WORKER_ID": worker_id, "HTTP_PORT": port, "METRICS_HOST": "127.0.0.1"}
        host = "127.0.0.1" if given.http_host in ("0.0.0.0", "::") else given.http_host
        state.http_url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        has_store = given.artifact_address() is not None
        if not has_store:
            log.warning("no checkpointer: with your own Kafka it needs TURNLOG_ARTIFACT_URL")
        elif not given.signing_key and not signing_key_file(given).exists():
            new_signing_key(given)
        for role in (role for role in WORKERS if has_store or role != "checkpointer"):
            is_ready = (lambda: problem_at(host, port, "/healthz") is None) if role == "server" else lambda: True
            environment = with_variables(**ours, METRICS_PORT=state.ports[role])
            self._add(Service(role, [*TURNLOG, "run", role], is_ready, {"env": environment}))
        self._await_ready()

    def _add(self, service: Service) -> None:
        log.info("starting %s", service.name)
        self._services.append(service)
        self._launch(service)

    def _launch(self, service: Service) -> None:
        process = service.start(self._log_file(service))
        self._started_at[service.name] = time.monotonic()
        self._state.processes[service.name] = ProcessId.of(process.pid)
        self._save()

    def _await_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        for service in self._services:
            while not service.is_ready():
                if service.has_exited or time.monotonic() > deadline:
                    last_lines = self._log_file(service).read_text(errors="replace").splitlines()[-8:]
                    raise StackError(
                        "\n".join([f"{service.name} did not start; {self._log_file(service)} ends:", *last_lines])
                    )
                time.sleep(0.1)

    def _restart_dead(self) -> None:
        for service in self._services:
            age_s = time.monotonic() - self._started_at[service.name]
            backoff_s = self._backoff_s.get(service.name, 0.25)
            if service.has_exited and age_s >= backoff_s:
                log.warning("%s ended; starting it again (see %s)", service.name, self._log_file(service))
                # Only a process that dies as soon as it starts is made to wait longer.
                self._backoff_s[service.name] = 0.25 if age_s > backoff_s + 1 else min(2 * backoff_s, _MAX_BACKOFF_S)
                self._launch(service)

    def _stop(self) -> None:
        for service in self._services:
            if service.process:  # it may have been interrupted before it was recorded
                with suppress(psutil.NoSuchProcess):
                    self._state.processes[service.name] = ProcessId.of(service.process.pid)
        stop_processes(self._state)
        self._state.ready, self._state.processes = False, {}
        self._save()

    def _log_file(self, service: Service) -> Path:
        return self._settings.home / "logs" / f"{service.name}.log"

    def _save(self) -> None:
        self._state.write(self._settings.stack_file)


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _on_stop_signals(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, handler)


def stop_processes(state: StackState) -> None:
    """The workers first, so that they can finish their batches."""
    for names in (WORKERS, ("kafka", "postgres")):
        running = {
            name: process for name in names if name in state.processes and (process := state.processes[name].running())
        }
        family: list[psutil.Process] = []
        for name, process in running.items():
            with suppress(psutil.NoSuchProcess):
                family += [process, *process.children()]
                # On SIGTERM, Postgres would wait for every client to leave.
                process.send_signal(signal.SIGINT if name == "postgres" else signal.SIGTERM)
        for process in await_exit(family, _STOP_TIMEOUT_S):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await_exit(family, _STOP_TIMEOUT_S)


def await_exit(processes: list[psutil.Process], timeout_s: float) -> list[psutil.Process]:
    """Return those that still run. A zombie does not: in a container, nothing may ever reap it."""
    deadline = time.monotonic() + timeout_s
    while (processes := list(filter(_runs, psutil.wait_procs(processes, 0.05)[1]))) and time.monotonic() < deadline:
        pass
    return processes


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
