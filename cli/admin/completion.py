"""The `turnlog completion` command."""

from argparse import Namespace

import shtab

from turnlog.cli.parser import build_parser


def print_script(arguments: Namespace) -> None:
    """Print a script with which the given shell completes turnlog's commands."""
    print(shtab.complete(build_parser(), arguments.shell))
