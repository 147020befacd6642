"""The commands that show a run to a person. On a terminal they print tables, and in a pipe JSON."""

import json
import sys
from argparse import Namespace

from turnlog.cli.data.read import open_log, require_chat
from turnlog.cli.output import print_json, print_table, printable
from turnlog.projections.views.timeline import Item
from turnlog.schemas import TurnlogError
from turnlog.schemas.payloads.json_text import to_json


def _wants_json(arguments: Namespace) -> bool:
    return arguments.json or not (arguments.table or sys.stdout.isatty())


def timeline(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        require_chat(log, arguments.run)
        found, forks = log.timeline(arguments.run), log.forks(arguments.run)
    if _wants_json(arguments):
        for item in found.items:
            print_json(item)
        return
    if found.items:
        print_table(["ROW", "STARTED (UTC)", "TOOK", "KIND", "STATUS", "NAME"], [_cells(item) for item in found.items])
    else:
        print("the chat has no steps, model calls, tool calls or subagents")
    links = {"sub-runs": [each["runId"] for each in found.sub_runs], "forks": forks}
    for label, names in (links | {"forked from": found.forked_from, "started by": found.parent_run_id}).items():
        if names:
            print(printable(f"{label}: {to_json(names)}"))


def _cells(item: Item) -> list[object]:
    notes = [
        *([f"{item.tokens[0]:,} in, {item.tokens[1]:,} out"] if item.tokens else ()),
        *([f"retries: {item.retries}"] if item.retries else ()),
        *([item.error] if item.error else ()),
    ]
    depth = (item.step_path or "").count(".") + bool(item.step_path and item.kind != "step")
    name = "  " * min(depth, 8) + item.name + (f" ({'; '.join(notes)})" if notes else "")
    started = (item.started_at or item.ended_at or "")[:23].replace("T", " ")
    return [item.sequence_number, started, _duration(item.duration_ms), item.kind, item.status, name]


def _duration(milliseconds: float | None) -> str:
    if milliseconds is None or not 0 <= milliseconds < 1e15:
        return ""
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def step(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        require_chat(log, arguments.run)
        if (found := log.step(arguments.run, arguments.path)) is None:
            raise TurnlogError(f"the run has no step {arguments.path!r}; `turnlog timeline` shows its steps")
    if _wants_json(arguments):
        print_json(found)
        return
    print(printable(f"Step {found['stepPath']} ({found['status']})"), end="\n\n")
    columns = ("attempt", "status", "startedAt", "endedAt", "error")
    print_table(
        ["ATTEMPT", "STATUS", "STARTED", "ENDED", "ERROR"],
        [
            [to_json(value) if isinstance(value := each[name], dict) else value or "" for name in columns]
            for each in found["attempts"]
        ],
    )
    for title, name in {
        "Input": "input",
        "Output": "output",
        "Model calls": "modelCalls",
        "Tool calls": "toolCalls",
        "Artifacts": "artifacts",
    }.items():
        if found[name] not in (None, []):
            print(f"\n{title}", *(f"  {printable(line)}" for line in _pretty(found[name]).split("\n")), sep="\n")


def _pretty(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
