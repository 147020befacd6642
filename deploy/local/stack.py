"""Starting, stopping and inspecting the local stack from outside."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import psycopg
from confluent_kafka import KafkaException

from turnlog.deploy.local.probes import problem_at
from turnlog.deploy.local.programs import StackError
from turnlog.deploy.local.state import StackState
from turnlog.deploy.local.supervisor import TURNLOG, WORKERS, Supervisor, await_exit, stop_processes
from turnlog.runtime import Settings
from turnlog.runtime.environment import with_variables
from turnlog.runtime.worker.lag import lag_by_stage
from turnlog.schemas import TurnlogError


def is_running(settings: Settings) -> bool:
    return StackState.read(settings.stack_file).is_running


def run_in_foreground(settings: Settings, on_ready: Callable[[], None], *, workers: bool) -> None:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    Supervisor(settings, workers=workers).run(on_ready)


def start_detached(settings: Settings, *, workers: bool = True) -> None:
    """Return once the stack is ready, passing on what its supervisor says until then."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_file = settings.home / "supervisor.log"
    with log_file.open("ab") as output, log_file.open(errors="replace", newline="") as said:
        said.seek(output.tell())
        supervisor = None
        if not is_running(settings):
            supervisor = subprocess.Popen(
                [*TURNLOG, "up", *([] if workers else ["--no-workers"])],
                env=with_variables(HOME=settings.home),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=output,
                start_new_session=True,
            )
        try:
            while not ((state := StackState.read(settings.stack_file)).ready and state.is_running):
                has_ended = not state.is_running and (supervisor is None or supervisor.poll() is not None)
                sys.stderr.write(said.read())
                if has_ended and not is_running(settings):
                    raise StackError("the stack did not start")
                time.sleep(0.1)
        except KeyboardInterrupt:
            if supervisor:
                supervisor.terminate()
                supervisor.wait()
            raise


def stop(settings: Settings) -> bool:
    """False if nothing was running."""
    state = StackState.read(settings.stack_file)
    was_running = state.is_running or any(process.running() for process in state.processes.values())
    if supervisor := state.supervisor and state.supervisor.running():
        supervisor.terminate()
        for stuck in await_exit([supervisor], 70):
            stuck.kill()
    stop_processes(StackState.read(settings.stack_file))  # those of a supervisor that was killed
    return was_running


def status(settings: Settings) -> dict[str, Any]:
    state = StackState.read(settings.stack_file)
    pids = {name: process.pid if process.running() else None for name, process in state.processes.items()}
    report: dict[str, Any] = {
        "running": state.is_running and state.ready,
        "home": str(settings.home),
        "bootstrap_servers": settings.bootstrap_servers or state.bootstrap_servers or None,
        "database_url": settings.database_url or state.database_url or None,
        "http_url": state.http_url if state.is_running else None,
        "lag": None,
        "processes": {name: {"pid": pid} for name, pid in pids.items()},
    }
    for role in (role for role in WORKERS if pids.get(role)):
        report["processes"][role] |= {
            "metrics_url": f"http://127.0.0.1:{state.ports[role]}/metrics",
            "problem": problem_at("127.0.0.1", state.ports[role], "/readyz"),
        }
    own_cluster = settings.bootstrap_servers and settings.database_url
    if down := [name for name in ("kafka", "postgres") if report["running"] and not pids.get(name, True)]:
        report["problem"] = f"{down[0]} is starting again; see {settings.home / 'logs' / down[0]}.log"
    elif own_cluster or report["running"]:
        try:
            stages = lag_by_stage(settings)
            report |= {"lag": sum(stages.values()), "lag_by_stage": stages}
        except KafkaException as error:
            report["problem"] = f"Kafka at {report['bootstrap_servers']} cannot be reached: {error.args[0].str()}"
        except (TurnlogError, psycopg.OperationalError) as error:
            report["problem"] = str(error)
    return report
