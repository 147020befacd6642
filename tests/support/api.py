"""This module calls the HTTP API from tests."""

import json
from contextlib import closing, contextmanager

import httpx

from turnlog.operations.tenancy.keys import DEFAULT_SCOPES, create_key
from turnlog.runtime.postgres.connections import Database


def new_key(deployment, tenant, scopes=DEFAULT_SCOPES):
    """Create an API key for a tenant, and return it."""
    with closing(Database(deployment.settings)) as database:
        return create_key(database, tenant, scopes)


class Api(httpx.Client):
    """This client sends one key with every request to one server."""

    def __init__(self, url, key):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False)
        self.key = key

    def read(self, path, **parameters):
        """Get a path, assert that the status is 200, and return the JSON."""
        response = self.get(path, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def store(self, chat, *events):
        """Send events to a chat, wait until they are stored, and return the answer."""
        response = self.post("/v1/events", params={"wait": "stored", "chat": chat}, json=events)
        assert response.status_code == 200, response.text
        return response.json()

    @contextmanager
    def subscribe(self, path, last_event_id=None):
        """Open a stream of Server-Sent Events, and give an iterator over the id and the data of each."""
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        with self.stream("GET", path, headers=headers) as response:
            assert response.status_code == 200
            assert response.headers["content-type"].startswith("text/event-stream")
            yield _events(response.iter_lines())


def _events(lines):
    """Read events as the HTML standard does: every blank line sets the last event id, even to nothing."""
    event_id = ""
    data = None
    for line in lines:
        name, _, value = line.partition(": ")
        if name == "id":
            event_id = value
        elif name == "data":
            data = json.loads(value)
        if not line:
            yield event_id, data
            data = None


def delta(text="x", **fields):
    """Return a `content.delta` event as the API takes it."""
    return {"type": "content.delta", "payload": {"messageId": "m", "delta": text}, **fields}
