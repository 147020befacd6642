"""Starts a lone Kafka node, safely after a crash too. Its arguments are the Java command.

After a crash, the node acts as leader under its old registration until that expires, and then has no leaders
for a moment. Kafka takes such partitions for deleted ones and drops the transaction markers that it owes them,
so that transaction never ends and no reader gets past it. Here the controller first runs alone, until the old
registration has expired.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_PR_SET_PDEATHSIG = 1
# Several times the session timeout in controller.properties.
_EXPIRY_S = 1.5


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _expire_old_registration(java: list[str]) -> None:
    command = [*java, "kafka.Kafka", "controller.properties"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=_die_with_parent) as controller:
        for line in controller.stdout or ():
            os.write(sys.stdout.fileno(), line)
            if b"Performing controller activation" in line:
                time.sleep(_EXPIRY_S)
                controller.terminate()


if __name__ == "__main__":
    has_run, has_stopped = Path("data/__cluster_metadata-0").exists(), Path("data/.kafka_cleanshutdown").exists()
    if has_run and not has_stopped:
        _expire_old_registration(sys.argv[1:])
    os.execv(sys.argv[1], [*sys.argv[1:], "kafka.Kafka", "server.properties"])
