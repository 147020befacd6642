"""`turnlog demo`."""

import os
import secrets
import shlex
import shutil
import sys
from argparse import Namespace

from ..deploy import stack
from ..operations.demo_agent import run_demo_agent
from ..producers import EventLogWriter
from ..readers import EventLog
from ..runtime import Settings
from ..schemas.event import DEFAULT_TENANT
from .read import describe_verification


def demo(arguments: Namespace) -> int:
    settings, tenant_id = Settings.load(), arguments.tenant or DEFAULT_TENANT
    stack.start_detached(settings)
    chat_id = f"demo-{secrets.token_hex(3)}"
    with (
        EventLogWriter(tenant_id, settings=settings) as writer,
        EventLog(tenant_id, settings=settings) as log,
    ):
        print(f"\nA simulated agent is writing to the chat {chat_id}.\n")
        log.wait_for(chat_id, run_demo_agent(writer, chat_id), timeout=60)
        for row in log.iterate(chat_id):
            print(f"{row.sequence_number:>3}  {row.row_hash.hex()[:8]}  {row.event_type:<18}  {row.payload_json:.80}")
        verification = log.verify(chat_id)
    turnlog = shlex.quote(os.path.relpath(sys.argv[0]) if not shutil.which("turnlog") else "turnlog")
    tenant = f" --tenant {shlex.quote(tenant_id)}" if arguments.tenant else ""
    print(f"\n{describe_verification(verification)}\n\nThe stack is still running. Next:")
    print(f"  {turnlog} events {chat_id}{tenant}\n  {turnlog} status\n  {turnlog} down")
    return 0 if verification else 1
