"""The local Apache Kafka node."""

import base64
import hashlib
import logging
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from confluent_kafka import KafkaException
from tqdm import tqdm

from turnlog.deploy.local.programs import StackError, fetched_once, find_java, find_maven
from turnlog.deploy.local.service import Service, run_to_end
from turnlog.runtime import Settings, kafka

_FILES = Path(__file__).parent / "kafka"
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"

log = logging.getLogger(__name__)


def kafka_jars() -> Path:
    sums = (_FILES / "SHA256SUMS").read_bytes()
    return fetched_once(f"kafka-{hashlib.sha256(sums).hexdigest()[:12]}", _fetch_jars)


def _fetch_jars(folder: Path) -> None:
    log.info("fetching Apache Kafka with Maven into %s", folder)
    command = [str(find_maven()), "--batch-mode", "--strict-checksums", _COPY_JARS, "-DincludeScope=runtime"]
    environment = os.environ | {"JAVA_HOME": str(find_java().parent.parent)}
    homes = [user.pw_dir for user in pwd.getpwall() if user.pw_uid == os.geteuid()]
    if not any(Path(home).is_dir() for home in homes):  # Java ignores HOME, and a service may have no other
        command.append(f"-Dmaven.repo.local={folder.parent / 'maven'}")
    with tempfile.TemporaryDirectory() as project:
        shutil.copy(_FILES / "pom.xml", project)
        with (
            subprocess.Popen(
                [*command, f"-DoutputDirectory={folder}"],
                cwd=project,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as maven,
            tqdm(desc="Maven", unit=" files", mininterval=1) as progress,
        ):
            lines = []
            for line in maven.stdout or ():
                lines.append(line.strip())
                progress.update("Downloaded from" in line)
    if maven.returncode:
        cause = " ".join([line[line.index("[ERROR]") :] for line in lines if "[ERROR]" in line][:3] or lines[-3:])
        raise StackError(f"Maven could not fetch Kafka: {cause}")
    check_jars(folder)


def check_jars(folder: Path) -> None:
    expected = {name: digest for digest, name in map(str.split, (_FILES / "SHA256SUMS").read_text().splitlines())}
    found = {jar.name: hashlib.sha256(jar.read_bytes()).hexdigest() for jar in folder.glob("*.jar")}
    if wrong := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise StackError(
            f"these jars do not match their SHA-256 sums: {', '.join(wrong)}; check Maven's mirror and cache"
        )


def kafka_service(
    folder: Path, port: int, controller_port: int, properties: str = "", cluster_id: str | None = None
) -> Service:
    """`properties` override the usual ones. With a `cluster_id`, the node is one of several."""
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "server.properties").write_text(
        (_FILES / "server.properties").read_text()
        + f"listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}\n"
        # A static quorum keeps the port out of the stored metadata, so it may change between starts.
        + f"controller.quorum.voters=1@127.0.0.1:{controller_port}\n"
        # Relative, since a properties file would misread backslashes, commas and non-ASCII in a path.
        + "log.dirs=data\n"
        + properties
    )
    (folder / "controller.properties").write_text(
        (folder / "server.properties").read_text()
        + "\nprocess.roles=controller\nbroker.session.timeout.ms=300\nbroker.heartbeat.interval.ms=100\n"
        + "".join(
            f"{name}=CONTROLLER://127.0.0.1:{controller_port}\n" for name in ("listeners", "advertised.listeners")
        )
    )
    java: list[str | Path] = [
        find_java(),
        *("-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+ExitOnOutOfMemoryError"),
        *("-Djava.net.preferIPv4Stack=true", "-Dlog4j2.configurationFile=log4j2.properties"),
        *("-cp", f"{kafka_jars()}/*"),
    ]
    shutil.copy(_FILES / "log4j2.properties", folder)
    # Java reads the name of its working folder in the locale's encoding.
    options = {"cwd": folder, "env": os.environ | {"LC_ALL": "C.UTF-8"}}
    if not (folder / "data/meta.properties").exists():
        chosen_id = cluster_id or base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        run_to_end(
            [
                *java,
                "kafka.tools.StorageTool",
                "format",
                f"--cluster-id={chosen_id}",
                "-c",
                "server.properties",
            ],
            options,
        )
    launcher = [sys.executable, "-P", "-m", f"{__package__}.kafka_launcher"]
    command = [*java, "kafka.Kafka", "server.properties"] if cluster_id else [*launcher, *java]
    return Service("kafka", command, lambda: _is_ready(port), options=options)


def _is_ready(port: int) -> bool:
    try:
        socket.create_connection(("127.0.0.1", port), timeout=1).close()
        return bool(kafka.admin(Settings(bootstrap_servers=f"127.0.0.1:{port}")).list_topics(timeout=2).brokers)
    except (OSError, KafkaException):
        return False
