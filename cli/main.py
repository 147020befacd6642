"""The entry point. A command's module is imported only when that command runs."""

import io
import logging
import os
import sys
from argparse import Namespace
from importlib import import_module

from turnlog.cli.parser import build_parser

# A shell reports 128 plus the signal's number, and SIGINT is 2.
_INTERRUPTED_STATUS = 130
# A worker warns once its log is JSON, and completion runs whenever a shell starts.
_WITHOUT_WARNINGS = ("admin.workers.run", "admin.completion.print_script")
# These top-level modules are installed only with the `server` extra.
_SERVER_EXTRA = {
    "psycopg_pool",
    "rattler",
    "faust",
    "aiokafka",
    "rocksdict",
    "fastapi",
    "uvicorn",
    "uvloop",
    "google",
    "grpclib",
    "httptools",
    "opentelemetry",
    "starlette",
}


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status.

    An error that the user can act on becomes one line on standard error and status 1. Any other keeps its traceback.
    """
    arguments = build_parser().parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("turnlog").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        status = _run_handler(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        status = 0
    except KeyboardInterrupt:
        status = _INTERRUPTED_STATUS
    except Exception as error:
        message = _explain(error)
        if message is None:
            raise
        # It is logged, not printed, so that a worker writes it as JSON.
        logging.getLogger("turnlog").error("turnlog: %s", message)
        status = 1
    sys.exit(status)


def _run_handler(arguments: Namespace) -> int | None:
    module_name, _, function_name = arguments.handler.rpartition(".")
    module = import_module(f"turnlog.cli.{module_name}")
    handler = getattr(module, function_name)
    if arguments.handler not in _WITHOUT_WARNINGS:
        from turnlog.runtime.settings import warn_of_misspellings

        warn_of_misspellings()
    status: int | None = handler(arguments)
    return status


def _discard_output() -> None:
    """Point standard output at the null device, since Python flushes it once more as it exits."""
    null_device = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_device, sys.stdout.fileno())


def _explain(error: Exception) -> str | None:
    """Return a message for the user, or None if the error is a bug of ours."""
    from confluent_kafka import KafkaException
    from psycopg import Error as PostgresError

    from turnlog.schemas import TurnlogError

    if _lacks_server_extra(error):
        return "this command needs the `server` extra: in turnlog's folder, run pip install '.[server]'"
    if isinstance(error, KafkaException):
        return f"Kafka: {error.args[0].str()}"
    if isinstance(error, PostgresError):
        return f"Postgres: {error}"
    if isinstance(error, TurnlogError | OSError):
        return str(error)
    return None


def _lacks_server_extra(error: Exception) -> bool:
    if not isinstance(error, ModuleNotFoundError) or error.name is None:
        return False
    top_level, _, _ = error.name.partition(".")
    return top_level in _SERVER_EXTRA
