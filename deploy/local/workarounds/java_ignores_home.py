"""Gives Maven a local repository when the user has no home folder in the password database.

Java takes the home folder from the password database and ignores `HOME`, which may be all that a service account has.
Maven then has nowhere to put its repository.

It can be removed when every supported JDK falls back to `HOME`, or when Kafka's jars are fetched without Maven.
"""

import os
import pwd
from pathlib import Path


def maven_repository_options(fallback: Path) -> list[str]:
    """Return the options that put Maven's repository in `fallback`, or none if Java will find a home folder."""
    homes = [Path(user.pw_dir) for user in pwd.getpwall() if user.pw_uid == os.geteuid()]
    if any(home.is_dir() for home in homes):
        return []
    return [f"-Dmaven.repo.local={fallback}"]
