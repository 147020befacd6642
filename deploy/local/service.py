"""Starts the stack's programs: those that keep running, and those that prepare them."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlog.deploy.local.programs import StackError

_MAX_LOG_BYTES = 20 * 1024 * 1024
_QUOTED_CHARACTERS = 1000


@dataclass
class Service:
    """A program that is meant to keep running, with the means to start it and to see if it is ready."""

    name: str
    command: Sequence[str | Path]
    is_ready: Callable[[], bool] = lambda: True
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for `subprocess.Popen`."""
    process: subprocess.Popen[bytes] | None = None
    """The process that was started last."""

    def start(self, log_file: Path) -> subprocess.Popen[bytes]:
        """Start the program with its output appended to the log file, and return its process.

        A log that has grown too large is first renamed to end in `.old`.
        """
        if log_file.exists() and log_file.stat().st_size > _MAX_LOG_BYTES:
            log_file.replace(log_file.with_suffix(".old"))
        with log_file.open("ab") as output:
            # It leaves the terminal's process group, so that Ctrl-C reaches only the supervisor, which stops in order.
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
        """Whether the process that was started last has ended."""
        return self.process is not None and self.process.poll() is not None


def run_to_end(command: Sequence[str | Path], options: dict[str, Any]) -> None:
    """Run a command with these options for `subprocess.run`. If it fails, raise StackError with its last output."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        program = Path(command[0]).name
        last_output = done.stdout[-_QUOTED_CHARACTERS:] + done.stderr[-_QUOTED_CHARACTERS:]
        raise StackError(f"{program} failed: {last_output}")
