"""Running the server as a process."""

import logging
import socket
import sys
from types import FrameType

import uvicorn

from turnlog.runtime import Settings, metrics
from turnlog.runtime.settings import SettingsError
from turnlog.server.app import create_app
from turnlog.server.hub import Hub
from turnlog.server.lag_collector import LagCollector

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    hub: Hub

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.hub.close()  # streams never end of themselves
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, it does not raise the signal again, so a clean stop has exit status 0."""
        self.should_exit = True


def run_server(settings: Settings) -> None:
    sys.setswitchinterval(0.0005)  # a thread that parses a large body must not keep the event loop waiting
    metrics.REGISTRY.register(LagCollector(settings))
    hub = Hub(settings)
    # Idle connections outlive the minute after which load balancers close theirs.
    options = {"timeout_keep_alive": 75, "timeout_graceful_shutdown": 8}
    options |= dict.fromkeys(("access_log", "server_header", "proxy_headers"), False)
    server = _Server(uvicorn.Config(create_app(settings, hub), log_config=None, ws="none", **options))  # type: ignore[arg-type]
    server.hub = hub
    address = settings.http_host, settings.http_port
    try:
        family = socket.AF_INET6 if ":" in settings.http_host else socket.AF_INET
        listener = socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        raise SettingsError(f"cannot listen on {address[0]} port {address[1]} ({error}); pass another --port") from None
    log.info("server listens on http://%s:%d for events and readers", *listener.getsockname()[:2])
    server.run([listener])
