"""`turnlog demo`."""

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
from turnlog.deploy.local.state import StackState
from turnlog.deploy.local.supervisor import TURNLOG
from turnlog.operations.demo_agent import approve_refund, ask_for_refund, serve_customers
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


def _show_live(log: EventLog, chat_id: str, status: str) -> None:
    """Print the answer as it grows in the live tables, until the approval shows up there with this status."""
    shown, deadline = None, time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        approvals = list(log.entities(interrupts, chat_id=chat_id, status=status))
        for message in log.entities(messages, chat_id=chat_id):
            if status == "pending" and message.key == "m2" and message.state["content"] != shown:
                print(
                    message.state["content"].removeprefix(shown)
                    if shown
                    else f"  message:   {message.state['content']}",
                    end="",
                    flush=True,
                )
                shown = message.state["content"]
        for approval in approvals:
            state = approval.state
            print(
                ("\n" if shown else "")
                + f"  approval:  {state['request']['action']}: {state['decision'] or state['status']}"
            )
            return
        time.sleep(0.05)
    raise TurnlogError("the projector has not caught up; `turnlog status` shows if it runs")


def demo(arguments: Namespace) -> int:
    settings, tenant_id = Settings.load(), arguments.tenant or DEFAULT_TENANT
    stack.start_detached(settings)
    with closing(LiveProjections(settings, _PATIENCE_S)) as live:
        live.catch_up([messages.name])
    chat_id = f"demo-{secrets.token_hex(3)}"
    link = _start_agent(settings, tenant_id, f"{chat_id}-live")
    with EventLogWriter(tenant_id, settings=settings) as writer, EventLog(tenant_id, settings=settings) as log:
        print(f"\nA simulated agent is writing to the chat {chat_id}. From the live projections:\n")
        threading.Thread(target=ask_for_refund, args=(writer, chat_id), daemon=True).start()
        _show_live(log, chat_id, "pending")
        log.wait_for(chat_id, approve_refund(writer, chat_id), timeout=_PATIENCE_S)
        _show_live(log, chat_id, "resolved")
        print("\nIts rows, with their hashes:\n")
        for row in log.iterate(chat_id):
            print(f"{row.sequence_number:>3}  {row.row_hash.hex()[:8]}  {row.event_type:<19}  {row.payload_json:.80}")
        verification = log.verify(chat_id)
    turnlog = shlex.quote(os.path.relpath(sys.argv[0]) if not shutil.which("turnlog") else "turnlog")
    tenant = f" --tenant {shlex.quote(tenant_id)}" if arguments.tenant else ""
    print(f"\n{describe_verification(verification)}\n\nThe stack is still running. Next:")
    print(f"  {turnlog} events {chat_id}{tenant}\n  {turnlog} state {chat_id}{tenant}\n  {turnlog} down")
    print(f"\nAnother simulated agent is streaming for the next ten minutes. Watch it in the inspector:\n\n  {link}")
    return 0 if verification else 1


def _start_agent(settings: Settings, tenant_id: str, run_id: str) -> str:
    """Returns a link that is signed in. A browser sends no fragment, so the key reaches no log."""
    with closing(Database(settings)) as database:
        key = create_key(database, tenant_id, ["read"], "demo")
    with (settings.home / "logs/demo-agent.log").open("wb") as output:
        command = [*TURNLOG, "demo-agent", "--", tenant_id, run_id]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    return f"{StackState.read(settings.stack_file).http_url}/inspector/#/chats/{run_id}?key={key}"


def agent(arguments: Namespace) -> None:
    """It ends with the stack's server, which `down` stops first."""
    settings = Settings.load(spool_max_bytes=0)
    server = StackState.read(settings.stack_file).processes["server"]
    writer, log = EventLogWriter(arguments.tenant, settings=settings), EventLog(arguments.tenant, settings=settings)
    serving = threading.Thread(target=serve_customers, args=(writer, log, arguments.run, _AGENT_TURNS), daemon=True)
    serving.start()
    while serving.is_alive() and server.running():
        time.sleep(0.2)
    writer.close(timeout=0)
