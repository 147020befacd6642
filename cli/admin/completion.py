"""`turnlog completion`."""

from argparse import Namespace

import shtab

from turnlog.cli.parser import build_parser


def print_script(arguments: Namespace) -> None:
    print(shtab.complete(build_parser(), arguments.shell))
