"""The `turnlog demo` command, and the simulated agent that it leaves behind."""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import threading
import time
from argparse import Namespace
from contextlib import closing

from turnlog.cli.data.integrity import describe_verification
from turnlog.deploy.local import stack
from turnlog.deploy.local.state import ProcessId, StackState
from turnlog.deploy.local.supervisor import TURNLOG
from turnlog.operations.demo_agent import approve_refund, ask_for_refund, serve_customers
from turnlog.operations.demo_history import write_history
from turnlog.operations.projections import LiveProjections
from turnlog.operations.tenancy.keys import create_key
from turnlog.producers import EventLogWriter
from turnlog.projections import interrupts, messages
from turnlog.readers import EventLog
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import DEFAULT_TENANT

_PATIENCE_S = 120
_AGENT_TURNS = 160
_SHOW_POLL_S = 0.05
_AGENT_POLL_S = 0.2
# `ask_for_refund` streams its answer under this message id.
_STREAMED_MESSAGE_ID = "m2"


def demo(arguments: Namespace) -> int:
    """Start the local stack, show a simulated agent's chat as it is written, and verify it.

    The stack stays up, with a few days of a shop's chats to ask about, and a second agent streaming to the inspector.
    The status is 1 if the verification fails.
    """
    settings = Settings.load()
    tenant_id = arguments.tenant or DEFAULT_TENANT
    stack.start_detached(settings)
    with closing(LiveProjections(settings, _PATIENCE_S)) as live:
        live.catch_up([messages.name])
    chat_id = f"demo-{secrets.token_hex(3)}"
    link = _start_agent(settings, tenant_id, f"{chat_id}-live")
    with EventLogWriter(tenant_id, settings=settings) as writer, EventLog(tenant_id, settings=settings) as log:
        write_history(writer, log, _PATIENCE_S)
        _show_refund(writer, log, chat_id)
        _show_rows(log, chat_id)
        verification = log.verify(chat_id)
    print(f"\n{describe_verification(verification)}")
    _show_next_steps(chat_id, arguments.tenant, link)
    return 0 if verification.ok else 1


def _show_refund(writer: EventLogWriter, log: EventLog, chat_id: str) -> None:
    print(f"\nA simulated agent is writing to the chat {chat_id}. From the live projections:\n")
    threading.Thread(target=ask_for_refund, args=(writer, chat_id), daemon=True).start()
    _show_live(log, chat_id, "pending")
    last_event_id = approve_refund(writer, chat_id)
    log.wait_for(chat_id, last_event_id, timeout=_PATIENCE_S)
    _show_live(log, chat_id, "resolved")


def _show_live(log: EventLog, chat_id: str, status: str) -> None:
    """Print the approval once the live tables show it with this status, and before a pending one the growing answer."""
    shown = None
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        # The approval is written after the answer, so it is read first: the answer must not be cut short.
        approvals = list(log.entities(interrupts, chat_id=chat_id, status=status))
        if status == "pending":
            shown = _show_more_of_answer(log, chat_id, shown)
        if approvals:
            if shown:
                print()
            approval = approvals[0].state
            outcome = approval["decision"] or approval["status"]
            print(f"  approval:  {approval['request']['action']}: {outcome}")
            return
        time.sleep(_SHOW_POLL_S)
    raise TurnlogError("the projector has not caught up; `turnlog status` shows if it runs")


def _show_more_of_answer(log: EventLog, chat_id: str, shown: str | None) -> str | None:
    """Print what the answer has gained since `shown`, and return all that has been printed of it."""
    for message in log.entities(messages, chat_id=chat_id):
        if message.key != _STREAMED_MESSAGE_ID:
            continue
        content = message.state["content"]
        if content == shown:
            continue
        if shown:
            print(content.removeprefix(shown), end="", flush=True)
        else:
            print(f"  message:   {content}", end="", flush=True)
        shown = content
    return shown


def _show_rows(log: EventLog, chat_id: str) -> None:
    print("\nIts rows, with their hashes:\n")
    for row in log.iterate(chat_id):
        print(f"{row.sequence_number:>3}  {row.row_hash.hex():.8}  {row.event_type:<19}  {row.payload_json:.80}")


def _show_next_steps(chat_id: str, tenant_id: str | None, link: str) -> None:
    turnlog = _own_command()
    tenant_option = f" --tenant {shlex.quote(tenant_id)}" if tenant_id else ""
    print("\nThe stack is still running. Next:")
    print(f"  {turnlog} events {chat_id}{tenant_option}")
    print(f"  {turnlog} state {chat_id}{tenant_option}")
    for question in ("search 1042", "tools --since 7d", "errors --since 1h", "scores helpful --value false"):
        print(f"  {turnlog} {question}{tenant_option}")
    print(f"  {turnlog} down")
    print(f"\nAnother simulated agent is streaming for the next ten minutes. Watch it in the inspector:\n\n  {link}")


def _own_command() -> str:
    """Return what the user has to type to run this program."""
    if shutil.which("turnlog"):
        return "turnlog"
    return shlex.quote(os.path.relpath(sys.argv[0]))


def _start_agent(settings: Settings, tenant_id: str, run_id: str) -> str:
    """Start `turnlog demo-agent` in the background, and return a signed-in link to its run in the inspector."""
    with closing(Database(settings)) as database:
        key = create_key(database, tenant_id, ["read"], "demo")
    with (settings.home / "logs/demo-agent.log").open("wb") as output:
        command = [*TURNLOG, "demo-agent", "--", tenant_id, run_id]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    http_url = StackState.read(settings.stack_file).http_url
    # A browser does not send the fragment, so the key reaches no server's log.
    return f"{http_url}/inspector/#/chats/{run_id}?key={key}"


def agent(arguments: Namespace) -> None:
    """Run the simulated agent until it is done or the stack's server ends. `down` stops the server before Kafka."""
    settings = Settings.load(spool_max_bytes=0)
    server = StackState.read(settings.stack_file).processes.get("server")
    if server is None:  # the stack has stopped already
        return
    writer = EventLogWriter(arguments.tenant, settings=settings)
    log = EventLog(arguments.tenant, settings=settings)
    threading.Thread(target=_exit_after, args=[server], daemon=True).start()
    serve_customers(writer, log, arguments.run, _AGENT_TURNS)


def _exit_after(server: ProcessId) -> None:
    while server.running():
        time.sleep(_AGENT_POLL_S)
    # An orderly exit would close the writer under the agent, whose next write would then raise.
    os._exit(0)
