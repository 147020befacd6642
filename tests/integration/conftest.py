import uuid

import pytest

from support.api import Api, new_key
from support.stacks import own_cluster, running_stack
from turnlog.producers import EventLogWriter, HttpWriter
from turnlog.readers import EventLog, HttpLog
from turnlog.replay import MemoryLog
from turnlog.runtime import Settings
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
def http_ends(stack, http_url, tenant, tmp_path):
    """A writer and a reader that know only the server's address and an admin key."""
    settings = Settings(url=http_url, api_key=new_key(stack, tenant, ["admin"]), home=tmp_path / "client")
    with HttpWriter(settings=settings) as writer, HttpLog(settings=settings) as log:
        yield writer, log


@pytest.fixture(params=["memory", "real", "http"])
def ends(request):
    """A writer and a reader of one log: in memory, on Kafka and Postgres, or through the server."""
    if request.param == "memory":
        return (MemoryLog(),) * 2
    if request.param == "http":
        return request.getfixturevalue("http_ends")
    return request.getfixturevalue("writer"), request.getfixturevalue("log")


@pytest.fixture
def unmigrated_cluster(stack, tmp_path):
    with own_cluster(stack, tmp_path) as cluster:
        yield cluster
    for file in tmp_path.glob("*.log"):
        print(file.name, file.read_text(), sep="\n")


@pytest.fixture
def cluster(unmigrated_cluster):
    migrate(unmigrated_cluster.settings)
    return unmigrated_cluster
