"""Every client against a broker with TLS, SASL and the documented ACLs, and every worker with its least rights."""

import subprocess
import uuid
from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from psycopg.conninfo import make_conninfo

from support.api import Api, delta, new_key
from support.lakes import lake_rows
from support.stacks import Cluster, eventually
from turnlog.deploy.local.kafka_node import kafka_service
from turnlog.deploy.local.state import StackState
from turnlog.operations.doctor.examination import examine
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime.environment import kafka_variables

# As in docs/tenants.md. A name is a prefix.
ACLS = {
    "writer": ["topic write events"],
    "server": ["topic write events", "topic describe_configs ", "group describe "],
    "stamper": [
        *("topic read events", "topic write events", "topic read stamped", "topic write stamped"),
        "group read stamper",
    ],
    "sink": ["topic read stamped", "topic read projections.", "group read sink"],
    "projector": [
        "topic read stamped",
        "topic read project",
        "topic write project",
        "topic describe_configs project",
        "group read projector",
    ],
    "checkpointer": ["topic read stamped", "topic write events", "group read checkpointer", "group describe stamper"],
    "lake": ["topic read stamped", "group read sinks.turnlog-lake"],
    "migrate": ["topic all ", "group all "],
}
STRANGER = "stranger"
"""A login that has no ACL at all."""


def start_broker(folder):
    state = StackState()
    state.choose_ports(["inner", "controller", "secured"])
    inner, controller, secured = state.ports.values()
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kafka -keyout key.pem -out ca.pem"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    (folder / "broker.pem").write_text((folder / "key.pem").read_text() + (folder / "ca.pem").read_text())
    modules = "org.apache.kafka.common.security"
    users = " ".join(f'user_{name}="password of {name}"' for name in (*ACLS, STRANGER))
    properties = f"""
        listeners=PLAINTEXT://127.0.0.1:{inner},CONTROLLER://127.0.0.1:{controller},SASL_SSL://127.0.0.1:{secured}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
        ssl.keystore.type=PEM
        ssl.keystore.location=../broker.pem
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
        listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
        listener.name.sasl_ssl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required {users};
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS
    """
    broker = kafka_service(folder / "kafka", inner, controller, properties)
    broker.start(folder / "kafka.log")
    return broker, inner, secured


@pytest.fixture
def secured(stack, tmp_path):
    name = f"secured_{uuid.uuid4().hex[:8]}"
    stack.sql(f"CREATE DATABASE {name}")
    broker, inner, port = start_broker(tmp_path)
    url = make_conninfo(stack.settings.database_address(), dbname=name)
    cluster = Cluster(
        tmp_path,
        bootstrap_servers=f"127.0.0.1:{port}",
        database_url=url,
        partitions=2,
        artifact_url=str(tmp_path / "store"),
    )
    try:
        eventually(broker.is_ready)
        bindings = [
            AclBinding(kind, f"turnlog.{prefix}", "prefixed", f"User:{user}", "*", operation, "allow")
            for user, rights in ACLS.items()
            for kind, operation, prefix in (right.split(" ") for right in (*rights, "topic describe "))
        ]
        admin = AdminClient({"bootstrap.servers": f"127.0.0.1:{inner}"})
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        secrets = [UserScramCredentialUpsertion(user, scram, f"password of {user}".encode()) for user in ACLS]
        for created in (*admin.alter_user_scram_credentials(secrets).values(), *admin.create_acls(bindings).values()):
            created.result()
        yield cluster
    finally:
        for process in (*cluster.workers, broker.process):
            process.kill()
        for file in tmp_path.glob("*.log"):
            print(file.name, file.read_text()[-3000:], sep="\n")


def login(cluster, user, password=None, mechanism="SCRAM-SHA-512"):
    given = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": mechanism,
        "ssl.ca.location": str(cluster.home / "ca.pem"),
    }
    return given | {"sasl.username": user, "sasl.password": password or f"password of {user}"}


def doctor_finds(cluster, role, database_url, kafka_user):
    kafka = login(cluster, kafka_user, mechanism="PLAIN")
    settings = cluster.settings.override(database_url=database_url, kafka=kafka)
    return [each.message for each in examine(settings, role) if each.verdict == "problem"]


def assert_that_doctor_knows_each_role(cluster, database_urls):
    """Each role passes with its own logins. With another's, the ACL or the grant that it lacks is named."""
    for role in ("writer", *database_urls):
        assert doctor_finds(cluster, role, database_urls.get(role), role) == []
    for role, other, lacking in [
        ("writer", "sink", "WRITE on turnlog.events"),
        ("stamper", "checkpointer", "WRITE on turnlog.stamped"),
        ("sink", "projector", "READ on the group turnlog.sink"),
        ("projector", "sink", "READ on turnlog.projector-cursors"),
        ("checkpointer", "sink", "DESCRIBE on the group turnlog.stamper"),
        ("server", "writer", "DESCRIBE on the group turnlog.projector"),
        ("writer", STRANGER, "DESCRIBE on the topics that start with turnlog."),
    ]:
        assert f"the login needs an ACL for {lacking}" in doctor_finds(cluster, role, database_urls.get(role), other)
    [problem] = doctor_finds(cluster, "indexer", database_urls["sink"], "indexer")
    assert "GRANT turnlog_indexer TO sink_" in problem


def test_the_whole_pipeline_runs_with_the_least_rights(secured):
    cluster, workers, logins = secured, {}, {}
    cluster.environment |= kafka_variables(login(cluster, "migrate"))
    cluster.run("migrate")
    cluster.run("checkpoints", "new-key")
    for role in ("stamper", "sink", "projector", "checkpointer", "indexer", "lake", "server"):
        user = f"{role}_{uuid.uuid4().hex[:8]}"
        cluster.sql(f"CREATE ROLE {user} LOGIN PASSWORD 'secret' IN ROLE turnlog_{'api' if role == 'server' else role}")
        url = make_conninfo(cluster.settings.database_url, user=user, password="secret")
        logins[role] = {"TURNLOG_DATABASE_URL": url, **kafka_variables(login(cluster, role))}
        workers[role] = cluster.start(role, TURNLOG_HTTP_PORT="0", TURNLOG_LAKE_ERASURE_SECONDS="10", **logins[role])

    with closing(
        EventLogWriter(settings=cluster.settings.override(kafka=login(cluster, "writer", "wrong"), spool_max_bytes=0))
    ) as refused:
        refused.write("note", chat_id="c")
        assert "authentication" in eventually(lambda: refused.flush(2).problem).lower()
        refused.close(0)
    with (
        EventLogWriter(settings=cluster.settings.override(kafka=login(cluster, "writer", mechanism="PLAIN"))) as writer,
        EventLog(settings=cluster.settings) as log,
    ):
        log.wait_for("old", writer.write("note", {"text": "large " * 60_000}, chat_id="old"), 60)
        call = {"model": {"modelId": "gpt-4o"}, "response": {"usage": {"inputTokens": 9, "outputTokens": 1}}}
        log.wait_for(None, writer.write("harness.model.responded", call), 60)
        url = eventually(lambda: cluster.said("server").partition("listens on ")[2].split())[0]
        with Api(url, new_key(cluster, "default", ["admin"])) as api:
            api.store("c", delta("hello", id="1"))
            assert api.post("/v1/events?chat=c&wait=stored", json=delta("conflict", id="1")).status_code == 422
            eventually(lambda: api.read("/v1/projections/messages")["entities"])
            eventually(lambda: api.read("/v1/search", text="hello")["hits"])
            eventually(lambda: len(lake_rows(cluster.home / "lake")) == 3 and (cluster.home / "lake/_usage").exists())
            assert api.delete("/v1/chats/c").json().keys() >= {"rows", "kafkaForgetsBy", "lakeForgetsBy"}
            assert api.read("/v1/chats/c/verification")["anchoredThrough"] == 2
        cluster.run("tenants", "retention", "1s", "--export-to", cluster.home / "archive")
        assert cluster.spawn("expire", environment=logins["checkpointer"]).wait() == 0
        assert log.verify("old").tombstone["reason"] == "expired"
        assert "harness.model.responded" not in log.count_by_type()
        assert log.costs(["tenant"])["default",].priced_calls == 1
    assert_that_doctor_knows_each_role(cluster, {role: each["TURNLOG_DATABASE_URL"] for role, each in logins.items()})
    workers["projector"].terminate()
    assert workers["projector"].wait(30) == 0
    plain = kafka_variables(login(cluster, "projector", mechanism="PLAIN"))
    workers["projector"] = cluster.start("projector", **logins["projector"] | plain)
    cluster.run("ingest", "--chat", "later", input='{"type": "message.user", "content": "hello"}')
    cluster.run("projections", "audit")
    for worker in workers.values():
        worker.terminate()
    assert [worker.wait(30) for worker in workers.values()] == [0] * 7
    said = "".join(map(cluster.said, workers))
    assert [word for word in ("password of", "secret", "hello", "denied", "uthoriz") if word in said] == []
