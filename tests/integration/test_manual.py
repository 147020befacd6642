import subprocess
import sys

import pytest

from support.manual import ROOT, examples, run_in_bash

# The README comes first: it writes the chat that the other pages read.
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")])
def test_the_examples_of_a_page_run(stack, page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, script], env=stack.environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for query in examples(page, "sql"):
        assert stack.sql(query) is not None


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "bash")])
def test_the_commands_of_a_page_run(stack, page, tmp_path):
    printed = run_in_bash("\n".join(examples(page, "bash")), stack.environment, tmp_path)
    for promised in examples(page, "output"):
        assert promised.strip() in printed


def test_the_example_of_a_price_file_prices_a_call(stack, tenant, tmp_path):
    [prices] = examples("docs/runs.md", "json")
    (file := tmp_path / "prices.json").write_text(prices)
    usage = '{"usage": {"inputTokens": 1000000, "outputTokens": 1000000}}'
    call = f'{{"type": "harness.model.responded", "model": {{"modelId": "gpt-4o-mini"}}, "response": {usage}}}'
    stack.run("ingest", "--chat", "c", "--tenant", tenant, input=call)
    assert stack.json("report", "c", "--tenant", tenant, "--prices", file)[0]["total"]["costUsd"] == 0.6
