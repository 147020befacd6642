"""A worker's health, and the port that serves it with the metrics."""

import threading
import time
from contextlib import suppress
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from turnlog.runtime import metrics
from turnlog.runtime.settings import Settings, SettingsError

# Above the longest that a loop waits for Kafka or Postgres in one turn.
_DEAD_AFTER_S = 180


class Health:
    def __init__(self) -> None:
        self.problem: str | None = "it is starting"
        self._beat_at = time.monotonic()

    def beat(self, role: str, problem: str | None) -> None:
        """From the worker's own loop, so that a loop that hangs fails the liveness probe."""
        self._beat_at, self.problem = time.monotonic(), problem
        metrics.READY.labels(role).set(problem is None)

    @property
    def hang(self) -> str | None:
        silent_s = time.monotonic() - self._beat_at
        return f"its loop has not turned for {silent_s:.0f} s" if silent_s > _DEAD_AFTER_S else None


HEALTH = Health()


class _Handler(MetricsHandler):
    registry = metrics.REGISTRY
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # a probe that has given up
            super().handle()

    def do_GET(self) -> None:
        if self.path not in ("/healthz", "/readyz"):
            super().do_GET()
            return
        problem = HEALTH.hang or (HEALTH.problem if self.path == "/readyz" else None)
        self.send_response(503 if problem else 200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write((problem or "ok").encode(errors="replace"))


def serve_health(settings: Settings) -> None:
    if settings.metrics_port is not None:
        try:
            server = ThreadingHTTPServer((settings.metrics_host, settings.metrics_port), _Handler)
        except OSError as error:
            raise SettingsError(f"TURNLOG_METRICS_PORT {settings.metrics_port}: {error}") from None
        threading.Thread(target=server.serve_forever, args=[3600], name="turnlog-health", daemon=True).start()
