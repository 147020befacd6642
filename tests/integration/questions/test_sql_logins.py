"""The manual's commands for connecting with psql work, to the local stack and as an analyst."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from support.manual import TODAY, run_in_bash
from support.stacks import eventually
from turnlog.deploy.local.programs import find_postgres


@pytest.fixture
def commands(stack, writer, log, tenant):
    """Store a chat of the tenant and one of a neighbour, and return the page's commands for that tenant."""
    writer.write("message.user", {"content": "Hi"}, chat_id="foreign", tenant_id=f"beside-{tenant}")
    eventually(lambda: stack.sql("SELECT FROM harness_event_log WHERE tenant_id = %s", f"beside-{tenant}"))
    log.wait_for("own", writer.write("message.user", {"content": "Hi"}, chat_id="own"))
    path = f'PATH="{find_postgres(None)}:$PATH"\n'
    return [
        path + each.replace("--tenant acme", f"--tenant {tenant}") for each in TODAY.examples("docs/reading.md", "sh")
    ]


def test_the_local_stack_tells_its_address_and_password(stack, commands, tenant, tmp_path):
    local, _, _ = commands
    printed = run_in_bash(local.replace(" LIMIT 20", ""), stack.environment, tmp_path)
    assert f" {tenant} " in printed


def test_an_analyst_sees_one_tenant(stack, commands, tenant, tmp_path):
    _, as_operator, as_analyst = commands
    url = stack.settings.database_address()
    run_in_bash(as_operator, stack.environment | {"TURNLOG_DATABASE_URL": url}, tmp_path)
    address = conninfo_to_dict(url)
    login = {
        "PGHOST": address["host"],
        "PGPORT": address["port"],
        "PGDATABASE": address["dbname"],
        "PGPASSWORD": "choose-one",
    }
    _heading, _rule, *rows, _count = run_in_bash(as_analyst, stack.environment | login, tmp_path).strip().splitlines()
    assert [row.split() for row in rows] == [[tenant, "|", "own", "|", "1"]]
