import uuid

import pytest
from psycopg.conninfo import make_conninfo

from support.api import Api, new_key
from support.stacks import Cluster, running_stack
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime.migrate import migrate


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """The local stack, with its workers."""
    with running_stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def tenant():
    return f"tenant-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def writer(stack, tenant):
    with EventLogWriter(tenant, settings=stack.settings) as writer:
        yield writer


@pytest.fixture
def log(stack, tenant):
    with EventLog(tenant, settings=stack.settings) as log:
        yield log


@pytest.fixture(scope="session")
def http_url(stack):
    return stack.json("status", "--json")[0]["http_url"]


@pytest.fixture
def api(stack, http_url, tenant):
    with Api(http_url, new_key(stack, tenant)) as api:
        yield api


@pytest.fixture
def unmigrated_cluster(stack, tmp_path):
    name = f"test_{uuid.uuid4().hex[:8]}"
    stack.sql(f"CREATE DATABASE {name}")
    cluster = Cluster(
        tmp_path,
        bootstrap_servers=stack.settings.kafka_address(),
        database_url=make_conninfo(stack.settings.database_address(), dbname=name),
        topic_prefix=name,
        partitions=2,
    )
    yield cluster
    for worker in cluster.workers:
        worker.kill()
        worker.wait()
    stack.sql(f"DROP DATABASE {name} WITH (FORCE)")
    for file in tmp_path.glob("*.log"):
        print(file.name, file.read_text(), sep="\n")


@pytest.fixture
def cluster(unmigrated_cluster):
    migrate(unmigrated_cluster.settings)
    return unmigrated_cluster
