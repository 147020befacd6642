"""`turnlog spool drain`."""

from argparse import Namespace

from turnlog.cli.output import count
from turnlog.producers.delivery.draining import drain_spool
from turnlog.runtime import Settings


def drain(arguments: Namespace) -> None:
    print(f"sent {count(drain_spool(Settings.load(), arguments.timeout), 'event')}")
