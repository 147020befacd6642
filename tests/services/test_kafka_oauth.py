"""Every client logs in with OAUTHBEARER, to a broker that closes a connection when its token expires."""

import base64
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from support.brokers import PATIENCE_S, free_ports, jars_of, running
from support.stacks import eventually
from turnlog.deploy.local.kafka_node import kafka_service
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog

TOKEN_LIFE_S = 10


def unsigned_token(scope):
    """Return a JSON Web Token for Kafka's own validator, which checks the expiry and the scope."""
    claims = {"sub": "turnlog", "scope": scope, "exp": int(time.time()) + TOKEN_LIFE_S}
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)]
    return b".".join([*parts, b""]).decode()


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'id:secret').decode()}"
            if server.is_down or not is_known or form["grant_type"] != ["client_credentials"]:
                self.send_error(503 if server.is_down else 401)
                return
            answer = {"access_token": unsigned_token(form["scope"][0]), "expires_in": TOKEN_LIFE_S - 1}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.is_down = False
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oauth")
    inner, controller, port = free_ports(3)
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    options = 'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka"'
    properties = f"""
        listeners=PLAINTEXT://127.0.0.1:{inner},CONTROLLER://127.0.0.1:{controller},OAUTH://127.0.0.1:{port}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OAUTH:SASL_PLAINTEXT
        sasl.enabled.mechanisms=OAUTHBEARER
        listener.name.oauth.oauthbearer.sasl.jaas.config={module} required {options};
        connections.max.reauth.ms=3600000
    """
    with running(kafka_service(folder / "kafka", inner, controller, properties, jars=jars_of("newest")), folder):
        yield f"127.0.0.1:{port}"


def login(way, endpoint):
    ways = {
        "oidc": {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": endpoint.url,
            "sasl.oauthbearer.client.id": "id",
            "sasl.oauthbearer.client.secret": "secret",
            "sasl.oauthbearer.scope": "kafka",
            "sasl.oauthbearer.extensions": "logicalCluster=one,identityPoolId=two",
        },
        "function": {"oauth.cb": "support.token_function:token", "sasl.oauthbearer.config": endpoint.url},
    }
    return {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", **ways[way]}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("way", ["oidc", "function"])
def test_the_pipeline_outlives_its_tokens_and_an_outage_of_their_source(cluster_on, broker, endpoint, way):
    cluster = cluster_on(broker, kafka=login(way, endpoint))
    tests = str(Path(__file__).parents[1])
    cluster.environment["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), tests]))
    cluster.run("migrate")
    workers = {role: cluster.start(role) for role in ("stamper", "sink", "projector")}

    def say(writer, text):
        writer.write("content.delta", {"messageId": "m", "delta": text}, chat_id="c")

    def wait_for_message(text):
        query = "SELECT key FROM turnlog_entities WHERE projection = 'messages' AND state ->> 'content' = %s"
        eventually(lambda: cluster.sql(query, text), PATIENCE_S)

    with EventLogWriter(settings=cluster.settings) as writer:
        say(writer, "a")
        wait_for_message("a")
        time.sleep(2 * TOKEN_LIFE_S)
        say(writer, "b")
        wait_for_message("ab")
    endpoint.is_down = True
    time.sleep(2 * TOKEN_LIFE_S)
    with EventLogWriter(settings=cluster.settings) as writer:
        say(writer, "c")
        assert not writer.flush(2)
        endpoint.is_down = False
        wait_for_message("abc")
    with EventLog(settings=cluster.settings) as log:
        # The rows and the entities have a consumer each, and either may be back first.
        eventually(lambda: log.last_sequence_number("c") == 3)
        assert log.verify("c").rows == 3
    for worker in workers.values():
        assert worker.poll() is None
        worker.terminate()
    assert [worker.wait(60) for worker in workers.values()] == [0] * 3
    said = "".join(map(cluster.said, workers))
    assert "eyJ" not in said  # with which every token begins
