"""Finds Java, Maven and PostgreSQL, and fetches once those that the machine lacks."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from turnlog.deploy.local.workarounds.jdk_system_certificates import trust_system_certificates
from turnlog.runtime.environment import variable
from turnlog.schemas import TurnlogError

log = logging.getLogger(__name__)

_OLDEST_JAVA = 17
_OLDEST_POSTGRES = 15
_FETCHED_JAVA = "21"
_FETCHED_MAVEN = "3.9"
_FETCHED_POSTGRES = 18
# Under root, Postgres runs as another user, who must be able to read the fetched programs.
_CACHE_UMASK = 0o022


class StackError(TurnlogError):
    """The local stack cannot start or stop."""


def cache_folder() -> Path:
    """Return the folder that holds fetched programs. `TURNLOG_CACHE` overrides the usual place."""
    if chosen := variable("cache"):
        return Path(chosen).expanduser().absolute()
    if os.geteuid() == 0:  # Postgres will run as another user, who cannot enter root's home
        return Path("/var/cache/turnlog")
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "turnlog"


def fetched_once(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return the named folder of the cache, which `fetch` fills unless an earlier call has run to its end.

    A lock makes other processes wait, and what an interrupted call left is thrown away.
    """
    folder = cache_folder() / name
    marker = folder / ".complete"
    if marker.exists():
        return folder
    previous_umask = os.umask(_CACHE_UMASK)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():  # another process may have fetched it while this one waited
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fetch(folder)
                marker.touch()
    finally:
        os.umask(previous_umask)
    return folder


def find_java() -> Path:
    """Return the `java` of `JAVA_HOME` or `PATH` if it is recent enough, and otherwise a fetched one."""
    for program in _installed_java():
        if _major_version(program) >= _OLDEST_JAVA:
            return program.resolve()
    jdk = from_conda_forge("openjdk", _FETCHED_JAVA, finish=trust_system_certificates)
    return (jdk / "bin/java").resolve()


def _installed_java() -> Iterator[Path]:
    if java_home := os.environ.get("JAVA_HOME"):
        yield Path(java_home) / "bin/java"
    if on_path := shutil.which("java"):
        yield Path(on_path)


def find_maven() -> Path:
    """Return the `mvn` on `PATH`, or else a fetched one."""
    if on_path := shutil.which("mvn"):
        return Path(on_path)
    return from_conda_forge("maven", _FETCHED_MAVEN) / "bin/mvn"


def find_postgres(major: int | None) -> Path:
    """Return the folder of PostgreSQL's programs, installed or else fetched.

    Existing data needs the `major` version that wrote it. With None, any supported version will do.
    """
    for program in _installed_postgres():
        if _is_suitable_postgres(program, major):
            return program.parent
    return from_conda_forge("postgresql", str(major or _FETCHED_POSTGRES)) / "bin"


def _is_suitable_postgres(program: Path, major: int | None) -> bool:
    if not (program.parent / "initdb").exists():
        return False
    if major:
        return _major_version(program) == major
    return _major_version(program) >= _OLDEST_POSTGRES


def _installed_postgres() -> Iterator[Path]:
    """Yield the `postgres` on `PATH` and then those in Debian's folders, if the server's user can reach them."""
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)
    if on_path := shutil.which("postgres"):
        candidates.insert(0, Path(on_path))
    is_root = os.geteuid() == 0
    for candidate in candidates:
        program = candidate.resolve()
        if not is_root or _is_reachable_by_others(program):
            yield program


def _is_reachable_by_others(program: Path) -> bool:
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in program.parents)


def _major_version(program: Path) -> int:
    """Return the first number that the program prints for `--version`, or 0 if it prints none or does not run."""
    try:
        output = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return 0
    number = re.search(r"\d+", output)
    return int(number.group()) if number else 0


def from_conda_forge(package: str, version: str, finish: Callable[[Path], None] = lambda _: None) -> Path:
    """Return the folder in which a conda-forge package is installed, and install it if this is the first call.

    `finish` gets that folder once, after the installation. A failure of either raises StackError.
    """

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
