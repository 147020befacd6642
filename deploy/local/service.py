"""One supervised process."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlog.deploy.local.programs import StackError

_MAX_LOG_BYTES = 20 * 1024 * 1024


@dataclass
class Service:
    name: str
    command: Sequence[str | Path]
    is_ready: Callable[[], bool] = lambda: True
    options: dict[str, Any] = field(default_factory=dict)
    """For `subprocess.Popen`."""
    process: subprocess.Popen[bytes] | None = None

    def start(self, log_file: Path) -> subprocess.Popen[bytes]:
        if log_file.exists() and log_file.stat().st_size > _MAX_LOG_BYTES:
            log_file.replace(log_file.with_suffix(".old"))
        with log_file.open("ab") as output:
            # In a session of its own, so that Ctrl-C reaches only the supervisor, which stops things in order.
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self.options,
            )
        return self.process

    @property
    def has_exited(self) -> bool:
        return self.process is not None and self.process.poll() is not None


def run_to_end(command: Sequence[str | Path], options: dict[str, Any]) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise StackError(f"{Path(command[0]).name} failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")
