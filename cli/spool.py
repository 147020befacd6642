"""`turnlog spool drain`."""

from argparse import Namespace

from ..producers.draining import drain_spool
from ..runtime import Settings
from .output import count


def drain(arguments: Namespace) -> None:
    print(f"sent {count(drain_spool(Settings.load(), arguments.timeout), 'event')}")
