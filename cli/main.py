"""The entry point. Each command's module is imported only when that command runs."""

import io
import logging
import os
import sys
from importlib import import_module

from turnlog.cli.parser import build_parser

_SERVER_EXTRA = {
    "psutil",
    "rattler",
    "faust",
    "aiokafka",
    "rocksdict",
    "fastapi",
    "uvicorn",
    "google",
    "opentelemetry",
    "starlette",
}


def main() -> None:
    arguments = build_parser().parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("turnlog").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    module, _, function = arguments.handler.rpartition(".")
    try:
        status = getattr(import_module(f".{module}", __package__), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        status = 0
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        logging.getLogger("turnlog").error("turnlog: %s", message)  # as JSON, in a worker
        status = 1
    sys.exit(status)


def _explain(error: Exception) -> str | None:
    """One line for an error that is not a bug of ours."""
    from confluent_kafka import KafkaException
    from psycopg import Error as PostgresError

    from turnlog.schemas import TurnlogError

    if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] in _SERVER_EXTRA:
        return "this command needs the `server` extra: in turnlog's folder, run pip install '.[server]'"
    if isinstance(error, KafkaException):
        return f"Kafka: {error.args[0].str()}"
    if isinstance(error, PostgresError):
        return f"Postgres: {error}"
    return str(error) if isinstance(error, TurnlogError | OSError) else None
