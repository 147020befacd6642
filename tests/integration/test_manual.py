import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The README comes first: it writes the chat that the other pages read.
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(stack, page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, script], env=stack.environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for query in examples(page, "sql"):
        assert stack.sql(query) is not None


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "bash")], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(stack, page, tmp_path):
    environment = stack.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    command = ["bash", "-eo", "pipefail", "-c", "\n".join(examples(page, "bash"))]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for promised in examples(page, "output"):
        assert promised.strip() in done.stdout
