"""What the local stack keeps in `stack.json`: its addresses, and which processes are its own."""

import errno
import random
import secrets
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import msgspec
import psutil

from turnlog.runtime.files import write_durably

_PORTS = (20_000, 32_000)


class ProcessId(msgspec.Struct):
    """A pid alone may name a stranger's process after a reboot."""

    pid: int
    boot_relative_start_s: float

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(pid, psutil.Process(pid).create_time() - psutil.boot_time())

    def running(self) -> psutil.Process | None:
        try:
            process = psutil.Process(self.pid)
            same = abs(self.of(self.pid).boot_relative_start_s - self.boot_relative_start_s) < 0.5
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None


class StackState(msgspec.Struct):
    password: str = msgspec.field(default_factory=lambda: secrets.token_hex(24))
    ports: dict[str, int] = {}
    bootstrap_servers: str = ""
    runs_kafka: bool = False
    database_url: str = ""
    http_url: str | None = None
    supervisor: ProcessId | None = None
    ready: bool = False
    processes: dict[str, ProcessId] = {}

    @classmethod
    def read(cls, file: Path) -> Self:
        return msgspec.json.decode(file.read_bytes(), type=cls) if file.exists() else cls()

    def write(self, file: Path) -> None:
        write_durably(file, msgspec.json.encode(self))  # it has the only copy of the password

    @property
    def is_running(self) -> bool:
        return bool(self.supervisor and self.supervisor.running())

    def choose_ports(self, names: list[str]) -> None:
        """Keep the last start's ports where they are free, so that running clients reconnect."""
        with ExitStack() as held:
            for name in names:
                # Below the ports that the system gives to outgoing connections, which could take one during a restart.
                port = self.ports.get(name) or random.randrange(*_PORTS)
                while not _hold(port, held):
                    port = random.randrange(*_PORTS)
                self.ports[name] = port


def _hold(port: int, held: ExitStack) -> bool:
    try:
        held.enter_context(socket.create_server(("127.0.0.1", port)))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
