"""`turnlog answer`."""

import getpass
from argparse import Namespace

from turnlog.cli.data.read import open_log
from turnlog.cli.output import printable
from turnlog.producers import EventLogWriter
from turnlog.replay import Runs


def answer(arguments: Namespace) -> None:
    """Answer a pending approval, and return once the answer is stored."""
    by = getpass.getuser() if arguments.by is None else arguments.by
    with open_log(arguments) as log:
        # With a spool, an answer could count long after it was reported as failed.
        settings = log.settings.override(spool_max_bytes=0)
        with EventLogWriter(log.tenant_id, settings=settings) as writer:
            runs = Runs(writer, log, timeout=30)
            runs.answer(arguments.chat, arguments.interrupt, arguments.decision, by=by, edit=arguments.edit)
    print(printable(f"{arguments.interrupt}: {arguments.decision}, by {by}"))
