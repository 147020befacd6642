"""Finding Java, Maven and PostgreSQL, and fetching once those that the machine lacks."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import ssl
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from turnlog.runtime.environment import variable
from turnlog.schemas import TurnlogError

log = logging.getLogger(__name__)

_FETCHED_POSTGRES = 18


class StackError(TurnlogError):
    """The local stack cannot start or stop."""


def cache_folder() -> Path:
    if chosen := variable("cache"):
        return Path(chosen).expanduser().absolute()
    if os.geteuid() == 0:  # Postgres will run as another user, who cannot enter root's home
        return Path("/var/cache/turnlog")
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "turnlog"


def fetched_once(name: str, fetch: Callable[[Path], None]) -> Path:
    """A folder of the cache. `fetch` fills it, unless an earlier call has run to its end."""
    folder = cache_folder() / name
    if not (done := folder / ".complete").exists():
        umask = os.umask(0o022)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with (folder.parent / f"{name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not done.exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
                    fetch(folder)
                    done.touch()
        finally:
            os.umask(umask)
    return folder


def find_java() -> Path:
    java_home = os.environ.get("JAVA_HOME")
    for candidate in (java_home and f"{java_home}/bin/java", shutil.which("java")):
        if candidate and _major_version(Path(candidate)) >= 17:
            return Path(candidate).resolve()
    return (from_conda_forge("openjdk", "21", _trust_system_certificates) / "bin/java").resolve()


def _trust_system_certificates(jdk: Path) -> None:
    """Behind a company's proxy, Maven needs the authorities that the machine trusts, not only the JDK's."""
    if bundle := ssl.get_default_verify_paths().cafile:
        subprocess.run([jdk / "bin/java", Path(__file__).with_name("TrustSystemCertificates.java"), bundle], check=True)


def find_maven() -> Path:
    return Path(shutil.which("mvn") or from_conda_forge("maven", "3.9") / "bin/mvn")


def find_postgres(major: int | None) -> Path:
    """The folder of its programs. Existing data needs the major version that wrote it."""
    for program in _installed_postgres():
        found = _major_version(program)
        if (found == major if major else found >= 15) and (program.parent / "initdb").exists():
            return program.parent
    return from_conda_forge("postgresql", str(major or _FETCHED_POSTGRES)) / "bin"


def _installed_postgres() -> Iterator[Path]:
    candidates: list[str | Path] = [
        *filter(None, [shutil.which("postgres")]),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))[::-1],
    ]
    for program in (Path(candidate).resolve() for candidate in candidates):
        if os.geteuid() != 0 or all(folder.stat().st_mode & 0o001 for folder in program.parents):
            yield program


def _major_version(program: Path) -> int:
    try:
        output = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return 0
    return int(match[0]) if (match := re.search(r"\d+", output)) else 0


def from_conda_forge(package: str, version: str, finish: Callable[[Path], None] = lambda _: None) -> Path:
    def fetch(folder: Path) -> None:
        log.info("fetching %s %s from conda-forge into %s", package, version, folder)
        try:
            asyncio.run(_install(f"{package} {version}.*", folder))
            finish(folder)
        except Exception as error:  # rattler's errors have no common base
            raise StackError(f"could not fetch {package} ({error}); install it and put it on PATH") from error

    return fetched_once(f"{package}-{version}", fetch)


async def _install(requirement: str, folder: Path) -> None:
    import rattler  # slow to import, and seldom needed

    # rattler checks each package against the SHA-256 in the channel's index.
    gateway = rattler.Gateway(cache_dir=cache_folder() / "conda/index")
    records = await rattler.solve(
        ["conda-forge"], [requirement], gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, cache_dir=cache_folder() / "conda/packages")
