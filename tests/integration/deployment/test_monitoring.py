import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import closing

import httpx
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from support.api import delta
from support.lakes import start_lake
from support.manual import ROOT
from support.poolers import free_port
from support.stacks import eventually
from turnlog.deploy.local.programs import from_conda_forge
from turnlog.deploy.local.state import StackState
from turnlog.runtime import metrics
from turnlog.runtime.worker import health

FILES = ROOT / "deploy/production"
DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in (FILES / "grafana/dashboards").iterdir()}
RULES = {rule["alert"]: rule for rule in yaml.safe_load((FILES / "alerts.yml").read_text())["groups"][0]["rules"]}
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=FILES.parents[1] / "build/prometheus/usr/bin")
CALL = {"model": {"modelId": "gpt-4o"}, "response": {"usage": {"inputTokens": 1_000_000, "outputTokens": 0}}}


@pytest.fixture(scope="module")
def metrics_urls(stack):
    processes = stack.json("status", "--json")[0]["processes"]
    return {role: each["metrics_url"] for role, each in processes.items() if "metrics_url" in each}


def sample(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(url, trust_env=False, timeout=60).text)
    return sum(
        each.value for family in families for each in family.samples if (each.name, each.labels) == (name, labels)
    )


def test_every_panel_has_data_in_a_real_prometheus(metrics_urls, api, writer, cluster, tmp_path):
    lake_port = free_port()
    start_lake(cluster, TURNLOG_METRICS_PORT=str(lake_port))
    registry, state = CollectorRegistry(), StackState()
    registry.register(writer)
    host, _ = start_http_server(0, "127.0.0.1", registry)
    targets = [httpx.URL(url).netloc.decode() for url in metrics_urls.values()] + [f"127.0.0.1:{host.server_port}"]
    targets.append(f"127.0.0.1:{lake_port}")
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "turnlog", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    state.choose_ports(["prometheus"])
    address = f"127.0.0.1:{state.ports['prometheus']}"
    command = [
        from_conda_forge("prometheus", "2") / "bin/prometheus",
        "--config.file=config.yml",
        f"--web.listen-address={address}",
    ]
    empty = {
        target["expr"] for board in DASHBOARDS.values() for panel in board["panels"] for target in panel["targets"]
    }

    def has_data(query):
        try:
            answer = httpx.get(
                f"http://{address}/api/v1/query",
                params={"query": query.replace("$__rate_interval", "1m")},
                trust_env=False,
            )
        except httpx.ConnectError:
            return False
        return answer.status_code == 200 and any(each["value"][1] != "NaN" for each in answer.json()["data"]["result"])

    with closing(host.socket), subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            deadline = time.monotonic() + 90
            while empty := {query for query in empty if not has_data(query)}:
                assert time.monotonic() < deadline, empty
                api.store("c", delta(), {"type": "harness.model.responded", "payload": CALL})
                time.sleep(0.5)
            for name in set(re.findall(r"turnlog_\w+", " ".join(rule["expr"] for rule in RULES.values()))):
                eventually(lambda name=name: has_data(name))
        finally:
            prometheus.kill()
            host.shutdown()


def test_the_counters_are_exact(metrics_urls, api, tenant):
    def counts():
        stamper = [
            sample(metrics_urls["stamper"], "turnlog_events_total", outcome=each)
            for each in ("in", "stamped", "duplicate", "dead_lettered")
        ]
        return [*stamper, sample(metrics_urls["sink"], "turnlog_events_total", outcome="stored")]

    api.store("c", delta(id="first"))
    time.sleep(0.5)
    before = counts()
    call = {"type": "harness.model.responded", "payload": CALL}
    api.post("/v1/events?chat=c&wait=stored", json=[call, call, delta(id="first"), delta("other", id="first")])
    eventually(lambda: [now - then for now, then in zip(counts(), before, strict=True)] == [4, 2, 1, 1, 2])
    label = tenant if sample(metrics_urls["sink"], "turnlog_tenant_events_total", tenant=tenant) else "(other)"
    eventually(lambda: sample(metrics_urls["sink"], "turnlog_tenant_cost_usd_total", tenant=label) >= 5)


def test_a_frozen_worker_shows_in_the_lag_and_in_status(stack, metrics_urls, writer):
    stamper = stack.pids()["stamper"]
    os.kill(stamper, signal.SIGSTOP)
    try:
        writer.write("note", chat_id="c")
        assert writer.flush()
        eventually(lambda: sample(metrics_urls["server"], "turnlog_lag_seconds", stage="stamper") > 0.5)
        assert re.search(r"stamper +pid \d+, not ready: it does not answer", stack.run("status").stdout)
    finally:
        os.kill(stamper, signal.SIGCONT)
    eventually(lambda: sample(metrics_urls["server"], "turnlog_lag_seconds", stage="stamper") == 0)
    lines = [json.loads(line) for line in (stack.home / "logs/stamper.log").read_text().splitlines()]
    assert {line["role"] for line in lines} == {"stamper"}


def test_a_loop_that_stands_still_is_not_alive_and_tenant_labels_are_bounded(monkeypatch):
    probe = health.Health()
    probe.beat("test", None)
    assert probe.hang is None
    probe.beat("test", "it waits", "other loop")
    probe.beat("test", None)
    assert probe.problem == "it waits"
    monkeypatch.setattr(health, "_DEAD_AFTER_S", 0)
    assert "has not turned" in probe.hang
    monkeypatch.setattr(metrics, "_tenants", set())  # or later tests in this process would find no label free
    assert len({metrics.tenant_label(str(number)) for number in range(1000)}) == 101


# For each alert: a series, its values while all is well, its values from the tenth minute on, and the alert's labels.
CASES = {
    "TurnlogWorkerDown": ('up{job="turnlog"}', "1x10 0x10", {"job": "turnlog"}),
    "TurnlogWorkerNotReady": ("turnlog_ready", "1x10 0x10", {}),
    "TurnlogPartitionStopped": ("turnlog_stopped_partitions", "0x10 1x10", {}),
    "TurnlogLagging": ('turnlog_lag_seconds{stage="sink"}', "1x10 60+60x10", {"stage": "sink"}),
    "TurnlogLagUnknown": ("turnlog_lag_known", "1x10 0x10", {}),
    "TurnlogNoIndexer": ("turnlog_lag_known", "0x10 1x10", {}),
    "TurnlogDeadLetters": ('turnlog_events_total{outcome="dead_lettered"}', "3x10 3+1x10", {}),
    "TurnlogChatSetAside": ("turnlog_chats_set_aside", "0x10 1x10", {}),
    "TurnlogCheckpointsLate": ("turnlog_checkpoint_age_seconds", "9x10 60+60x10", {}),
    "TurnlogLakeBehind": ("turnlog_lake_lag_seconds", "30x10 90+60x10", {}),
    "TurnlogServerErrors": ('turnlog_http_responses_total{status="503"}', "0x10 0+60x10", {}),
    "TurnlogWriterSpooling": ("turnlog_writer_spool_bytes", "0x10 900x10", {}),
    "TurnlogWriterLostEvents": ('turnlog_writer_events_total{outcome="lost"}', "0x10 0+1x10", {"outcome": "lost"}),
}


@pytest.mark.skipif(not PROMTOOL, reason="promtool is not installed")
def test_promtool_shows_each_alert_quiet_and_then_firing(tmp_path):
    def case(name):
        series, values, labels = CASES[name]
        firing = {
            "exp_labels": labels | RULES[name]["labels"],
            "exp_annotations": {"runbook": RULES[name]["annotations"]["runbook"]},
        }
        moments = [
            {"eval_time": at, "alertname": name, "exp_alerts": alerts}
            for at, alerts in (("10m", []), ("20m", [firing]))
        ]
        return {"interval": "1m", "input_series": [{"series": series, "values": values}], "alert_rule_test": moments}

    (tmp_path / "tests.yml").write_text(
        json.dumps({"rule_files": [str(FILES / "alerts.yml")], "tests": list(map(case, RULES))})
    )
    for arguments in (("test", "rules", tmp_path / "tests.yml"), ("check", "config", FILES / "prometheus.yml")):
        done = subprocess.run([PROMTOOL, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", DASHBOARDS)
def test_grafanas_sdk_knows_every_field_of_a_dashboard(name):
    def is_kept(ours, theirs):
        if isinstance(ours, dict):
            return all(key in theirs and is_kept(value, theirs[key]) for key, value in ours.items())
        return (
            all(map(is_kept, ours, theirs)) and len(ours) == len(theirs) if isinstance(ours, list) else ours == theirs
        )

    def read_back(board):
        return json.loads(JSONEncoder().encode(Dashboard.from_json(board)))

    register_default_plugins()
    assert is_kept(DASHBOARDS[name], read_back(DASHBOARDS[name]))
    misspelt = DASHBOARDS[name] | {"titel": "x"}
    assert not is_kept(misspelt, read_back(misspelt))
