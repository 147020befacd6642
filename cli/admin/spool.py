"""The `turnlog spool drain` command."""

from argparse import Namespace

from turnlog.cli.output import count
from turnlog.producers.delivery.draining import drain_spool
from turnlog.runtime import Settings


def drain(arguments: Namespace) -> None:
    """Send the events that writers left on this machine's disk, and print how many there were."""
    sent = drain_spool(Settings.load(), arguments.timeout)
    print(f"sent {count(sent, 'event')}")
