"""This module reads the examples of today's manual and of the released ones, and runs them."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASED_MANUALS = sorted((ROOT / "tests/stored").glob("manual-*"))
"""Each of these folders holds what `tests/stored/save_manual.py` kept of one release's manual."""
SAVED_PAGE_SUFFIX = ".txt"
"""A saved page ends in this after its own name, so that no formatter takes it for Markdown."""
LANGUAGES = ("python", "bash", "output", "sql", "json")
"""The tests use the blocks in these languages."""
CODE_BLOCK = re.compile(r"```(?P<language>\w*)\n(?P<code>.*?)```", re.DOTALL)


@dataclass(frozen=True)
class Manual:
    """A manual is a README and the pages in `docs/` under one folder."""

    name: str
    folder: Path
    suffix: str = ""

    def pages(self):
        """Return the pages' paths. Those come first that write the chat which the other pages read."""
        files = self.folder.glob(f"docs/*.md{self.suffix}")
        docs = sorted(f"docs/{file.name.removesuffix(self.suffix)}" for file in files)
        docs.sort(key=lambda page: page != "docs/getting-started.md")
        return ["README.md", *docs]

    def text(self, page):
        """Return a page's Markdown."""
        return (self.folder / f"{page}{self.suffix}").read_text(encoding="utf-8")

    def examples(self, page, language):
        """Return the code of each of a page's blocks in one language."""
        blocks = CODE_BLOCK.finditer(self.text(page))
        return [block["code"] for block in blocks if block["language"] == language]

    def all_examples(self):
        """Return the examples that the tests use, each with its page."""
        return [(page, code) for page in self.pages() for each in LANGUAGES for code in self.examples(page, each)]


TODAY = Manual("today", ROOT)
RELEASED = [Manual(folder.name, folder, SAVED_PAGE_SUFFIX) for folder in RELEASED_MANUALS]


def examples(page, language):
    """Return the code of each block in one language on a page of today's manual."""
    return TODAY.examples(page, language)


def without_code_blocks(markdown):
    """Return a page's prose and tables."""
    return CODE_BLOCK.sub("", markdown)


def run_in_bash(script, environment, folder):
    """Run a script with this environment's `turnlog` on its path, assert that it succeeds, and return its output."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = environment | {"PATH": path, "no_proxy": "*"}
    command = ["bash", "-eo", "pipefail", "-c", script]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
