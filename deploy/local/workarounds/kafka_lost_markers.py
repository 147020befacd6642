"""Starts a lone Kafka node so that it loses no transaction markers after a crash.

After a crash, the node acts as leader under its old registration until that expires, and then has no leaders for a
moment. Kafka takes such partitions for deleted ones and drops the transaction markers that it owes them, so that
transaction never ends and no reader gets past it. The launcher therefore first runs the controller alone, until the old
registration has expired, and then becomes the node.

It can be removed when Kafka keeps the markers that it owes to a partition without a leader, or when turnlog uses no
Kafka transactions. The long `broker.session.timeout.ms` in `kafka/server.properties` can then go too.

The module runs as a program in the node's folder, with the Java command as its arguments.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

# This option of prctl(2) names the signal that a process gets when its parent dies.
_PR_SET_PDEATHSIG = 1
_REGISTRATION_TIMEOUT_MS = 300
_HEARTBEAT_INTERVAL_MS = 100
# The controller runs for several times the registration's timeout.
_EXPIRY_S = 1.5


def write_controller_properties(folder: Path, controller_port: int) -> None:
    """Write the configuration with which the controller runs alone. It is the node's own, with a few overrides."""
    listener = f"CONTROLLER://127.0.0.1:{controller_port}"
    overrides = (
        "process.roles=controller\n"
        f"broker.session.timeout.ms={_REGISTRATION_TIMEOUT_MS}\n"
        f"broker.heartbeat.interval.ms={_HEARTBEAT_INTERVAL_MS}\n"
        f"listeners={listener}\n"
        f"advertised.listeners={listener}\n"
    )
    node_properties = (folder / "server.properties").read_text()
    (folder / "controller.properties").write_text(f"{node_properties}\n{overrides}")


def launcher_command(java: Sequence[str | Path]) -> list[str | Path]:
    """Return the command that starts the node through this launcher. `java` is the command up to the main class."""
    return [sys.executable, "-P", "-m", __name__, *java]


def _launch(java: list[str]) -> None:
    if _has_crashed():
        _expire_old_registration(java)
    # The node takes over this process, so the supervisor's pid stays right.
    os.execv(java[0], [*java, "kafka.Kafka", "server.properties"])


def _has_crashed() -> bool:
    has_run = Path("data/__cluster_metadata-0").exists()
    has_stopped_cleanly = Path("data/.kafka_cleanshutdown").exists()
    return has_run and not has_stopped_cleanly


def _expire_old_registration(java: list[str]) -> None:
    command = [*java, "kafka.Kafka", "controller.properties"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=_die_with_parent) as controller:
        assert controller.stdout is not None
        for line in controller.stdout:
            os.write(sys.stdout.fileno(), line)
            if b"Performing controller activation" in line:
                time.sleep(_EXPIRY_S)
                controller.terminate()


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    _launch(java=sys.argv[1:])
