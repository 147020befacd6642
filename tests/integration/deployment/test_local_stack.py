import json
import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import psycopg
import pytest

from support.api import Api
from support.manual import examples, run_in_bash
from support.stacks import Deployment, eventually
from turnlog.deploy.local.kafka_node import check_jars, kafka_jars
from turnlog.deploy.local.programs import StackError
from turnlog.deploy.local.state import ProcessId, StackState
from turnlog.deploy.local.stopping import await_exit


@pytest.fixture
def own_stack(tmp_path):
    stack = Deployment(tmp_path / "my stack, é")
    yield stack
    stack.run("down")


def family(stack):
    supervisor = StackState.read(stack.settings.stack_file).supervisor.running()
    return [supervisor, *supervisor.children(recursive=True)]


def test_the_life_of_a_stack(own_stack):
    stack = own_stack
    stack.run("status", "--json", status=1)
    shown = stack.run("demo").stdout
    chat = re.search(r"(demo-\w+): verified \d+ rows", shown)[1]
    processes, state = family(stack), StackState.read(stack.settings.stack_file)

    link = re.search(r"(http://\S+)/inspector/#/chats/(\S+)\?key=(\S+)", shown)
    with Api(link[1], link[3]) as api, api.subscribe(f"/v1/chats/{link[2]}/stream") as events:
        now = api.read(f"/v1/chats/{link[2]}")["lastSequenceNumber"]
        assert any(event["type"] == "content.delta" and int(number) > now for number, event in events)
    processes += [each for each in psutil.process_iter(["cmdline"]) if link[2] in (each.info["cmdline"] or ())]

    listening = {
        c.laddr.ip for each in processes if each.is_running() for c in each.net_connections() if c.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}
    for name in ("stack.json", "kafka", "postgres", "logs", "projector"):
        assert (stack.home / name).stat().st_mode & 0o077 == 0
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(state.database_url, password="guess")
    assert "already running" in stack.run("up", status=1).stderr

    stack.run("down")
    assert await_exit(processes, 0) == []
    stack.run("status", status=1)
    assert "turnlog up" in stack.run("list", status=1).stderr

    with (
        socket.create_server(("127.0.0.1", state.ports["kafka"])),
        socket.create_server(("127.0.0.1", state.ports["controller"])),
    ):
        stack.run("up", "--detach")
    stack.run("ingest", "--chat", chat, input='{"type": "after.restart"}')
    assert stack.json("events", chat)[-1]["type"] == "after.restart"
    [repair] = examples("docs/failures.md", "sh")
    assert "projections will be rebuilt" in run_in_bash(repair, stack.environment, stack.home)
    stack.run("verify", chat)

    orphans = family(stack)
    os.kill(orphans[0].pid, signal.SIGKILL)
    with stack.spawn("up", stdout=subprocess.PIPE) as foreground:
        assert b"turnlog is up" in foreground.stdout.readline()
        assert await_exit(orphans, 0) == []
        processes = family(stack)
        foreground.send_signal(signal.SIGINT)
        assert foreground.wait(60) == 0
    assert await_exit(processes, 0) == []


def test_up_runs_only_the_workers_against_a_given_cluster(unmigrated_cluster):
    cluster = unmigrated_cluster
    try:
        cluster.run("demo")
        assert not cluster.pids().keys() & {"kafka", "postgres"}
        eventually(lambda: cluster.json("status", "--json")[0]["lag"] == 0)
    finally:
        cluster.run("down")


def test_the_demos_agent_ends_quietly_with_the_server_even_in_the_middle_of_a_write(tmp_path):
    script = """if True:
        import atexit, time
        from turnlog.cli.admin import demo
        from turnlog.cli.main import main

        def write_without_a_pause(writer, log, run_id, turns):
            print("writing", flush=True)
            while True:
                writer.write("note", chat_id=run_id)

        atexit.register(time.sleep, 1)  # as slow an exit as on a busy machine
        demo.serve_customers = write_without_a_pause
        main()
    """
    server = subprocess.Popen(["sleep", "120"])
    processes = {"server": ProcessId.of(server.pid)}
    state = StackState(bootstrap_servers="127.0.0.1:1", database_url="port=1", ready=True, processes=processes)
    state.supervisor = ProcessId.of(os.getpid())
    state.write(tmp_path / "stack.json")
    command = [sys.executable, "-c", script, "demo-agent", "acme", "run"]
    environment = Deployment(tmp_path).environment
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as agent:
        announcement = agent.stdout.readline()
        server.kill()
        server.wait()
        _, errors = agent.communicate()
    assert "Traceback" not in errors
    assert (announcement, agent.returncode) == ("writing\n", 0)


def test_the_demos_agent_ends_quietly_if_the_stack_stops_before_it_has_started(tmp_path):
    StackState().write(tmp_path / "stack.json")
    assert Deployment(tmp_path).run("demo-agent", "acme", "run").stderr == ""


def test_down_stops_the_processes_in_a_state_file_of_0_1_0(tmp_path):
    stand_ins = {name: subprocess.Popen(["sleep", "120"]) for name in ("supervisor", "kafka", "postgres", "sink")}
    try:
        ids = {}
        for name, process in stand_ins.items():
            start_s = psutil.Process(process.pid).create_time() - psutil.boot_time()
            ids[name] = {"pid": process.pid, "boot_relative_start_s": start_s}
        supervisor = ids.pop("supervisor")
        (tmp_path / "stack.json").write_text(json.dumps({"supervisor": supervisor, "ready": True, "processes": ids}))
        assert Deployment(tmp_path).run("down").stderr == "stopped\n"
        assert {name: process.poll() for name, process in stand_ins.items()} == {
            "supervisor": -signal.SIGTERM,
            "kafka": -signal.SIGTERM,
            "postgres": -signal.SIGINT,
            "sink": -signal.SIGTERM,
        }
    finally:
        for process in stand_ins.values():
            process.kill()
            process.wait()


def test_a_changed_jar_is_refused(tmp_path):
    jars = sorted(kafka_jars().glob("*.jar"))
    for jar in jars[1:]:
        (tmp_path / jar.name).symlink_to(jar)
    (tmp_path / jars[0].name).write_bytes(jars[0].read_bytes() + b"\0")
    with pytest.raises(StackError, match=f"sums: {jars[0].name};"):
        check_jars(tmp_path)
