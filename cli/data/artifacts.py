"""The commands that list and print artifacts, the large values that were offloaded from a chat's payloads."""

import sys
from argparse import Namespace

from turnlog.cli.data.read import open_log, require_chat
from turnlog.cli.output import print_json, printable


def list_artifacts(arguments: Namespace) -> None:
    """List a chat's artifacts, each with the row and the place in its payload that refer to it."""
    with open_log(arguments) as log:
        require_chat(log, arguments.chat)
        for artifact in log.artifacts(arguments.chat):
            if arguments.json:
                print_json(artifact.as_json())
            else:
                path = ".".join(["payload", *artifact.path])
                size = "missing" if artifact.size_bytes is None else f"{artifact.size_bytes} bytes"
                print(printable(f"{artifact.reference}  row {artifact.sequence_number}  {path}  {size}"))


def cat(arguments: Namespace) -> None:
    """Write an artifact's bytes to standard output, after checking them against its hash."""
    with open_log(arguments) as log:
        sys.stdout.buffer.write(log.artifact(arguments.chat, arguments.reference))
