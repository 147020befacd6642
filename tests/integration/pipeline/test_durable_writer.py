"""The writer in real processes that end, fork and freeze, with Kafka there and away."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from support.stacks import Deployment, eventually
from turnlog.producers import EventLogWriter

PRELUDE = """
import multiprocessing, os, signal, sys, time
from turnlog.producers import EventLogWriter

writer = EventLogWriter(os.environ["TENANT"])

def write(start, stop, chat="c"):
    for n in range(start, stop):
        writer.write("note", {"n": n}, chat_id=chat)
"""


@pytest.fixture
def app(stack, tmp_path, tenant):
    """An application with a spool of its own. Without IPv4 it cannot reach Kafka, though its log stays the same."""
    app = Deployment(tmp_path, bootstrap_servers=stack.settings.kafka_address(), kafka=stack.settings.kafka_login())
    app.away = {"TURNLOG_KAFKA_BROKER_ADDRESS_FAMILY": "v6"}

    def start(script, away=False):
        environment = app.environment | {"TENANT": tenant} | (app.away if away else {})
        (file := tmp_path / f"script{len(list(tmp_path.glob('*.py')))}.py").write_text(
            PRELUDE + textwrap.dedent(script)
        )
        return subprocess.Popen(
            [sys.executable, file], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    app.start = start
    app.cut_off = app.settings.override(kafka=app.settings.kafka | {"broker.address.family": "v6"})
    app.spooled = lambda: list(tmp_path.glob("spool/*/*/*.gz"))
    return app


def ended(process, status=0):
    out, err = process.communicate(timeout=60)
    assert process.returncode == status, err
    return out + err


def numbers(writer, log, chat="c"):
    """All that reached Kafka before now."""
    log.wait_for(chat, writer.write("end", chat_id=chat))
    return [row.payload["n"] for row in log.iterate(chat, types="note")]


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("raise RuntimeError", 1), ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)", -signal.SIGTERM)],
)
def test_a_script_that_never_flushes_loses_nothing(app, writer, log, ending, status):
    ended(app.start(f"write(0, 5000)\n{ending}"), status)
    assert numbers(writer, log) == list(range(5000))


def test_sigterm_in_the_middle_of_a_write_loses_no_event_whose_id_was_returned(app, writer, log):
    script = "for n in range(10**7):\n    write(n, n + 1)\n    os.write(1, b'.')"
    with app.start(script) as process:
        written = len(process.stdout.read(20_000))
        process.terminate()
        written += len(process.stdout.read())
    assert numbers(writer, log) in (list(range(written)), list(range(written + 1)))


@pytest.mark.parametrize(("before", "is_handled"), [("pass", True), ("writer.close()", False)])
def test_a_forked_child_handles_sigterm_only_for_an_open_writer(app, before, is_handled):
    script = f"""
        {before}
        if os.fork() == 0:
            print(signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, flush=True)
            os._exit(0)
        os.wait()
    """
    assert ended(app.start(script)) == f"{is_handled}\n"


@pytest.mark.parametrize("away", [False, True])
def test_a_writer_made_before_forks(app, writer, log, away):
    script = """
        write(0, 3000)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=write, args=(0, 500, f"child{n}")) for n in range(2)]
        for child in children:
            child.start()
        if (pid := os.fork()) == 0:
            write(0, 500, "child2")
            sys.exit()
        write(3000, 4000)
        for child in children:
            child.join()
        os.waitpid(pid, 0)
    """
    ended(app.start(script, away))
    assert app.run("spool", "drain").stdout == f"sent {'5,500' if away else 0} events\n"
    assert [numbers(writer, log, f"child{n}") for n in range(3)] == [list(range(500))] * 3
    assert numbers(writer, log) == list(range(4000))
    ids = [row.id for row in log.query()]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_handler_that_is_frozen_once_it_returns(app, log, kind):
    script = f"""
        import asyncio

        @writer.flush_after
        {kind}def handler():
            writer.write("note", chat_id="c", id="only")

        {"asyncio.run(handler())" if kind else "handler()"}
        os.kill(os.getpid(), signal.SIGSTOP)
    """
    with app.start(script) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        process.kill()
    assert log.wait_for("c", "only").sequence_number == 1


def test_wait_until_gets_a_future_that_ends_when_the_event_is_safe(app, tenant):
    for settings, delivered in ((app.settings, True), (app.cut_off, False)):
        futures = []
        writer = EventLogWriter(tenant, settings=settings, wait_until=futures.append)
        writer.write("note"), writer.write("note")
        assert [future.result(30) for future in futures] == [delivered] * 2
        assert bool(app.spooled()) != delivered
        writer.close(0)


def test_an_async_flush_leaves_the_event_loop_free(app):
    async def flush_and_tick(writer):
        flush, ticks = asyncio.create_task(writer.flush_async(timeout=1)), 0
        while not flush.done():
            await asyncio.sleep(0)
            ticks += 1
        return flush.result(), ticks

    writer = EventLogWriter(settings=app.cut_off)
    writer.write("note")
    result, ticks = asyncio.run(flush_and_tick(writer))
    writer.close(0)
    assert (result.spooled, ticks > 2) == (1, True)


def test_processes_that_start_without_kafka_hand_their_spool_on_in_order(app, writer, log):
    said = ended(app.start("write(0, 10); print(writer.flush(0.5)); writer.close(0)", away=True))
    assert "delivered=0, spooled=10" in said and "error 4001" in said
    [file] = app.spooled()
    assert all(path.stat().st_mode & 0o077 == 0 for path in (file, *file.parents[:3]))
    # The clock has stepped back a day, and this process is killed once its events are spooled.
    script = """
        real = time.time_ns
        time.time_ns = lambda: real() - 86_400 * 10**9
        write(10, 20); writer.flush(0.5); os.kill(os.getpid(), signal.SIGKILL)
    """
    ended(app.start(script, away=True), -signal.SIGKILL)
    ended(app.start("write(20, 30)"))
    assert (numbers(writer, log), app.spooled(), log.verify("c").ok) == (list(range(30)), [], True)


def test_several_processes_share_a_spool(app, writer, log):
    script = "for n in range(0, 300, 100): write(n, n + 100, {!r}); writer.flush(0.2)\nwriter.close(0)"
    for process in [app.start(script.format(chat), away=True) for chat in "abc"]:
        ended(process)
    sent = [
        int(ended(process).split()[1])
        for process in [
            app.spawn("spool", "drain", stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(3)
        ]
    ]
    assert (sum(sent), [numbers(writer, log, chat) for chat in "abc"]) == (900, [list(range(300))] * 3)


def test_the_same_process_sends_its_spool_when_kafka_is_back(stack, tenant, log, tmp_path):
    errors, broker = [], stack.pids()["kafka"]
    with EventLogWriter(
        tenant, settings=stack.settings.override(spool_dir=str(tmp_path)), on_error=errors.append
    ) as writer:
        os.kill(broker, signal.SIGSTOP)
        try:
            ids = [writer.write("note", {"text": text}, chat_id="c") for text in ("a", "x" * 10**6)]
            eventually(lambda: len(errors) == 2)
        finally:
            os.kill(broker, signal.SIGCONT)
        assert [(error.code, error.event_id, error.spooled) for error in errors] == [(4001, each, True) for each in ids]
        ids.append(writer.write("note", chat_id="c"))
        assert (result := writer.flush(30)) and result.delivered == 3
    log.wait_for("c", ids[-1])
    assert ([row.id for row in log.iterate("c")], list(tmp_path.glob("*/*"))) == (ids, [])


@pytest.mark.parametrize("trouble", ["full", "unwritable"])
def test_a_spool_that_cannot_be_written_is_reported_with_the_ids(app, tmp_path, caplog, trouble):
    (tmp_path / "a file").touch()
    settings = app.cut_off.override(
        **{"spool_max_bytes": 10} if trouble == "full" else {"spool_dir": str(tmp_path / "a file")}
    )
    writer = EventLogWriter(settings=settings)
    ids = [writer.write("note") for _ in range(3)]
    result = writer.flush(0.2)
    assert (result.pending, result.spooled, "the spool cannot be written" in result.problem) == (ids, 0, True)
    assert all(each in caplog.text for each in ids)
    result = writer.close(0)
    assert ([(error.event_id, error.spooled) for error in result.failed], result.pending) == (
        [(each, False) for each in ids],
        [],
    )


def test_a_damaged_spool_file_is_kept_and_costs_only_itself(app, writer, log):
    ended(app.start("write(0, 5); writer.flush(0.1); write(5, 8); writer.close(0)", away=True))
    min(app.spooled()).write_bytes(min(app.spooled()).read_bytes()[:-3])
    assert "damaged" in app.run("spool", "drain").stderr
    assert (numbers(writer, log), len(list(app.home.glob("spool/*/*.damaged")))) == ([5, 6, 7], 1)


@pytest.mark.parametrize("away", [False, True])
def test_a_dropped_writer_delivers_or_spools_and_lets_go_of_its_threads_and_descriptors(app, writer, log, away):
    script = """
        import gc, psutil
        from turnlog.producers.delivery import writer_delivery

        def held():
            return psutil.Process().num_threads(), psutil.Process().num_fds()

        gc.disable()
        writer_delivery._SPOOL_AFTER_S = 0.2 if "TURNLOG_KAFKA_BROKER_ADDRESS_FAMILY" in os.environ else 60
        write(0, 100)
        del writer
        deadline = time.monotonic() + 30
        while held() != (1, 3 + 1):  # the standard streams, and the one that lists them
            assert time.monotonic() < deadline, held()
            time.sleep(0.05)
        os._exit(0)
    """
    ended(app.start(script, away))
    assert app.run("spool", "drain").stdout == f"sent {100 if away else 0} events\n"
    assert numbers(writer, log) == list(range(100))


def test_a_process_that_ends_just_after_it_has_dropped_its_writer_loses_nothing(app, writer, log):
    ended(app.start("write(0, 5000)\ndel writer"))
    assert numbers(writer, log) == list(range(5000))


def test_a_spool_follows_its_cluster_to_a_new_address_and_drain_names_the_rest(app, tenant, writer, log):
    _, port = app.settings.bootstrap_servers.split(":")
    # This is the broker's address too, though no comparison of spellings shows it.
    old = app.settings.override(bootstrap_servers=f"127.1:{port}")
    has_reached_kafka = EventLogWriter(tenant, settings=old)
    has_reached_kafka.write("note", {"n": 0}, chat_id="c")
    assert has_reached_kafka.flush(60)
    has_reached_kafka._delivery._sender.send = lambda chunk, keep_waiting: False
    has_reached_kafka.write("note", {"n": 1}, chat_id="c")
    never_has = EventLogWriter(tenant, settings=old.override(kafka=app.cut_off.kafka))
    never_has.write("note", {"n": 2}, chat_id="c")
    assert has_reached_kafka.flush(0.01).spooled == never_has.flush(0.01).spooled == 1
    has_reached_kafka.close(0)
    never_has.close(0)

    drained = app.run("spool", "drain")
    assert drained.stdout == "sent 1 event\n"
    assert f"left 1 event in {old.spool_folder()}, written for Kafka at 127.1:{port} " in drained.stderr
    drained = app.run("spool", "drain", "--from", old.spool_folder())
    assert (drained.stdout, drained.stderr) == ("sent 1 event\n", "")
    assert numbers(writer, log) == [0, 1, 2]
