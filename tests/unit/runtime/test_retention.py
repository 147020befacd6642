from datetime import timedelta
from types import SimpleNamespace

from turnlog.operations.removal import retention
from turnlog.runtime import Settings
from turnlog.schemas import TurnlogError


def test_a_tenant_whose_retention_fails_does_not_hold_up_the_others(monkeypatch, caplog):
    expired = []

    def expire(settings, policy):
        if policy.tenant_id == "b":
            raise TurnlogError("waited 120 s for the sink")
        expired.append(policy.tenant_id)
        return []

    database = SimpleNamespace(fetch=lambda query: [(True,)], close=lambda: None)
    policies = [retention.Policy(tenant_id, timedelta(days=1), None) for tenant_id in "abc"]
    monkeypatch.setattr(retention, "Database", lambda settings: database)
    monkeypatch.setattr(retention, "policies", lambda database: policies)
    monkeypatch.setattr(retention, "expire", expire)

    retention.expire_all(Settings())

    assert expired == ["a", "c"]
    assert "retention failed for tenant 'b'" in caplog.text
