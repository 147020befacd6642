import json
import os
import subprocess
import sys

BUGGY_WORKER = """
import sys, threading, warnings
from turnlog.runtime.worker.logs import log_as_json

log_as_json("sink")
warnings.warn("old")
thread = threading.Thread(target=lambda: int(sys.argv[1]))
thread.start()
thread.join()
{}[sys.argv[1]]
"""


def ended(*arguments, **environment):
    process = subprocess.run([sys.executable, "-P", *arguments], env=os.environ | environment, capture_output=True)
    assert process.returncode == 1
    return [json.loads(line) for line in process.stderr.splitlines()]


def test_warnings_and_uncaught_errors_are_json_without_what_they_quote():
    lines = ended("-c", BUGGY_WORKER, "a secret payload")
    assert [line.get("error", line["level"]) for line in lines] == ["warning", "ValueError", "KeyError"]
    assert "secret" not in str(lines)


def test_a_worker_that_cannot_start_says_why_as_json():
    [line] = ended("-m", "turnlog.cli", "run", "sink", TURNLOG_RATE_LIMIT="many")
    assert (line["level"], line["role"]) == ("error", "sink")
    assert "TURNLOG_RATE_LIMIT" in line["message"]
