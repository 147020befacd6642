"""Calling the HTTP API from tests."""

import json
from contextlib import closing, contextmanager

import httpx

from turnlog.operations.tenancy.keys import DEFAULT_SCOPES, create_key
from turnlog.runtime.postgres.connections import Database


def new_key(deployment, tenant, scopes=DEFAULT_SCOPES):
    with closing(Database(deployment.settings)) as database:
        return create_key(database, tenant, scopes)


class Api(httpx.Client):
    def __init__(self, url, key):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False)
        self.key = key

    def read(self, path, **parameters):
        response = self.get(path, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def store(self, chat, *events):
        response = self.post("/v1/events", params={"wait": "stored", "chat": chat}, json=events)
        assert response.status_code == 200, response.text
        return response.json()

    @contextmanager
    def subscribe(self, path, last_event_id=None):
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        with self.stream("GET", path, headers=headers) as response:
            assert (response.status_code, response.headers["content-type"][:17]) == (200, "text/event-stream")
            yield _events(response.iter_lines())


def _events(lines):
    """As the HTML standard reads them: every blank line sets the last event id, even to nothing."""
    event_id, data = "", None
    for line in lines:
        name, _, value = line.partition(": ")
        event_id, data = value if name == "id" else event_id, json.loads(value) if name == "data" else data
        if not line:
            yield event_id, data
            data = None


def delta(text="x", **fields):
    return {"type": "content.delta", "payload": {"messageId": "m", "delta": text}, **fields}
