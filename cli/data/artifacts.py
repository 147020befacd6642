"""The commands for artifacts."""

import sys
from argparse import Namespace

from turnlog.cli.data.read import open_log, require_chat
from turnlog.cli.output import print_json, printable


def list_artifacts(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        require_chat(log, arguments.chat)
        for each in log.artifacts(arguments.chat):
            if arguments.json:
                print_json(each.as_json())
            else:
                size = "missing" if each.size_bytes is None else f"{each.size_bytes} bytes"
                print(
                    printable(
                        f"{each.reference}  row {each.sequence_number}  {'.'.join(['payload', *each.path])}  {size}"
                    )
                )


def cat(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        sys.stdout.buffer.write(log.artifact(arguments.chat, arguments.reference))
