"""The commands for the local stack."""

from argparse import Namespace

from psycopg.conninfo import conninfo_to_dict

from turnlog.cli.output import note, print_json, printable
from turnlog.deploy.local import stack
from turnlog.projections.loading import load_projections
from turnlog.runtime import Settings


def up(arguments: Namespace) -> None:
    settings = Settings.load()
    load_projections(settings.projections)  # a mistake shows here, not only in the projector's log
    if arguments.detach:
        stack.start_detached(settings, workers=arguments.workers)
        print(f"turnlog is up, with its data in {settings.home}; `turnlog down` stops it")
    else:
        ready = f"turnlog is up, with its data in {settings.home}; Ctrl-C stops it"
        stack.run_in_foreground(settings, lambda: print(ready, flush=True), workers=arguments.workers)


def down(arguments: Namespace) -> None:
    settings = Settings.load()
    note("stopped" if stack.stop(settings) else f"no stack is running in {settings.home}")


def status(arguments: Namespace) -> int:
    report = stack.status(Settings.load())
    healthy = report["running"] or report["lag"] is not None
    if arguments.json:
        print_json(report)
    elif not healthy:
        print(report.get("problem") or f"no stack is running in {report['home']}; `turnlog up` starts one")
    else:
        database = conninfo_to_dict(report["database_url"])
        lag = ", ".join(f"{stage} {offsets:,}" for stage, offsets in report.get("lag_by_stage", {}).items())
        print(f"{'Kafka':<14}{report['bootstrap_servers']}")
        print(f"{'Postgres':<14}{database.get('host', 'localhost')}:{database.get('port', 5432)}")
        if report["http_url"]:
            print(f"{'HTTP':<14}{report['http_url']}")
        print(f"{'lag':<14}{lag or report.get('problem', 'unknown')}")
        for name, process in report["processes"].items():
            condition = f"not ready: {process['problem']}" if process.get("problem") else "running"
            print(printable(f"{name:<14}" + (f"pid {process['pid']}, {condition}" if process["pid"] else "restarting")))
    return 0 if healthy else 1
