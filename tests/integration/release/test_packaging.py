"""The wheel and the files for production must be complete and valid."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from functools import partial
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from support.manual import ROOT, examples, run_in_bash
from support.stacks import Deployment, eventually
from turnlog.deploy.local.programs import from_conda_forge
from turnlog.server.parsing.jobs import MAX_MEMORY_BYTES
from turnlog.server.parsing.processes import PARSING_PROCESSES

FILES = ROOT / "deploy/production"
BIN = Path(sys.executable).parent


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def tracked_files(folder):
    """Return a folder's files, from the root. A tree that is not a Git checkout has only tracked files, and caches."""
    if (ROOT / ".git").exists():
        listing = run("git", "ls-files", "-z", folder, cwd=ROOT)
        files = [ROOT / name for name in listing.split("\0")]
    else:
        files = [file for file in folder.rglob("*") if "__pycache__" not in file.parts]
    return [file.relative_to(ROOT) for file in files if file.is_file()]


def copy_of_source(folder):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, folder / "source", ignore=ignored)


def install(requirement, folder):
    """Install a requirement into a new environment in the folder, and return that environment's Python."""
    python = folder / "env/bin/python"
    run(BIN / "uv", "venv", "--quiet", "--python", sys.executable, folder / "env")
    options = ["--quiet", "--python", python, "--constraint", ROOT / "constraints.txt"]
    run(BIN / "uv", "pip", "install", *options, requirement)
    return python


@pytest.fixture
def git_url(tmp_path):
    """The address of a repository with this tree, including what has not been committed here."""
    source = copy_of_source(tmp_path)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Add everything"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture
def wheel_url(wheel):
    return wheel.as_uri()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_of_source(folder)
    run(BIN / "uv", "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    return wheel


def test_the_wheel_holds_every_file_of_the_installed_folders_and_only_the_namespace(wheel):
    # The folders come from the tree and not from pyproject.toml, so that one which it leaves out is noticed.
    folders = [file.parent for file in ROOT.glob("*/__init__.py")]
    expected = {
        f"turnlog/{file}"
        for folder in folders
        for file in tracked_files(folder)
        if not file.is_relative_to("deploy/production")
    }
    assert {"turnlog/server/inspector/app.js", "turnlog/deploy/local/kafka/pom.xml"} <= expected
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert sorted(expected - names) == []
    assert [name for name in names if not name.startswith(("turnlog/", "turnlog-"))] == []


def test_a_wheel_without_the_extra_writes_reads_is_typed_and_names_the_extra(wheel, stack, tenant, tmp_path):
    python = install(wheel, tmp_path)
    (tmp_path / "use.py").write_text(
        "from turnlog.producers import EventLogWriter\nfrom turnlog.readers import EventLog\n"
        f"with EventLogWriter({tenant!r}) as writer, EventLog({tenant!r}) as log:\n"
        "    number: str = log.wait_for('c', writer.write('note', chat_id='c')).sequence_number\n"
        "    print(number, log.verify('c').ok)\n"
    )
    assert run(python, "use.py", cwd=tmp_path, env=stack.environment) == "1 True\n"
    checked = run(BIN / "mypy", "--strict", "--python-executable", python, "use.py", cwd=tmp_path, status=1)
    assert 'expression has type "int", variable has type "str"' in checked and "Found 1 error" in checked
    assert "`server` extra" in run(python.with_name("turnlog"), "up", cwd=tmp_path, status=1)
    assert "pid" in run(python.with_name("turnlog"), "status", cwd=tmp_path, env=stack.environment)


@pytest.mark.parametrize("source", ["wheel_url", "git_url"])
def test_an_installation_with_the_server_extra_runs_the_demo(source, request, tmp_path):
    python = install(f"turnlog[server] @ {request.getfixturevalue(source)}", tmp_path)
    environment = Deployment(tmp_path / "home").environment
    environment.pop("PYTHONPATH", None)  # only what was installed may be imported
    turnlog = partial(run, python.with_name("turnlog"), cwd=tmp_path, env=environment)
    try:
        shown = turnlog("demo")
        assert re.search(r"demo-\w+: verified \d+ rows", shown)
        [link] = re.findall(r"http://\S+/inspector/", shown)
        assert httpx.get(f"{link}app.js", trust_env=False).status_code == 200
        eventually(lambda: "demo-shop-10" in turnlog("search", "1042", "--json"))
    finally:
        turnlog("down")
    for log_file in tmp_path.glob("home/logs/*.log"):
        assert "Traceback" not in log_file.read_text()


def test_the_image_and_the_changelog_have_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    [image] = yaml.safe_load((FILES / "kubernetes/kustomization.yaml").read_text())["images"]
    assert image["newTag"] == version
    assert f"\n## {version} (" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_bash_completes_the_commands(tmp_path):
    script = Deployment(tmp_path).run("completion", "bash").stdout
    ask = (
        'COMP_WORDS=(turnlog ver); COMP_CWORD=1; $(complete -p turnlog | grep -o "_shtab\\w*"); echo "${COMPREPLY[@]}"'
    )
    assert run("bash", "-c", f"{script}\n{ask}").strip() == "verify"


def test_compose_is_valid_and_has_no_default_password():
    [compose, *_] = from_conda_forge("docker-compose", "5").rglob("docker-compose")
    command = [compose, "--file", FILES / "compose.yaml", "config", "--format", "json"]
    passwords = ("POSTGRES_PASSWORD", "GRAFANA_PASSWORD")
    with_passwords = os.environ | dict.fromkeys(passwords, "chosen")
    for name in passwords:
        assert f"set {name}" in run(*command, status=1, env=with_passwords | {name: ""})
    services = json.loads(run(*command, env=with_passwords))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    signers = {name for name, each in services.items() if any(v["source"] == "signing" for v in each["volumes"])}
    assert signers == {"set-up", "checkpointer"}


def test_the_manuals_commands_for_compose_give_it_private_passwords(tmp_path):
    """With no engine at hand, a command for Docker only resolves the service that it names."""
    [compose, *_] = from_conda_forge("docker-compose", "5").rglob("docker-compose")
    folder = shutil.copytree(FILES, tmp_path / "deploy/production", ignore=shutil.ignore_patterns(".env"))
    docker = f'docker() {{ "{compose}" config "$([ "$2" = exec ] && echo "$3" || echo grafana)"; }}'
    [commands] = examples("docs/deploying.md", "sh")
    printed = run_in_bash(f"{docker}\n{commands}", os.environ, tmp_path)
    passwords = {line.partition("=")[2] for line in (folder / ".env").read_text().splitlines()}
    assert [len(each) for each in passwords if each in printed] == [48, 48]
    assert (folder / ".env").stat().st_mode & 0o077 == 0


def test_the_kubernetes_manifests_fit_its_schemas_and_every_worker_has_probes():
    kustomize = from_conda_forge("kustomize", "5") / "bin/kustomize"
    built = list(yaml.safe_load_all(run(kustomize, "build", FILES / "kubernetes")))
    for manifest in (each for each in built if each["kind"] != "ScaledObject"):
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    workers = {
        each["metadata"]["name"]: each["spec"]["template"]["spec"]["containers"]
        for each in built
        if each["kind"] == "Deployment"
    }
    assert len(workers) == 7
    [server] = workers["turnlog-server"]
    server_bytes = int(server["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30
    assert server_bytes > PARSING_PROCESSES * MAX_MEMORY_BYTES
    assert all(
        {"args", "image", "livenessProbe", "readinessProbe"} <= container.keys() for [container] in workers.values()
    )
    assert {each["spec"]["scaleTargetRef"]["name"] for each in built if each["kind"] == "ScaledObject"} < workers.keys()
