import os
import signal
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from support.api import delta
from support.browsers import CHROMIUM, chromium
from support.stacks import eventually
from turnlog.replay import Runs

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>\x1b[31m\x9b'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, api):
    """Signed in. It fails on an uncaught error, a breach of the policy, or a request to another host."""
    page, problems, root = browser.new_page(), [], f"{api.base_url}/inspector/"
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Policy" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(str(api.base_url)) or problems.append(request.url))
    page.go = lambda path: page.goto(f"{root}#/{path}")
    page.go(f"chats?key={api.key}")
    yield page
    page.close()
    assert problems == []


def test_a_message_streams_live_through_a_restart_of_the_server(stack, page, api, writer):
    api.store("c", delta("one"))
    page.go("chats/c")
    message = page.locator(".message .text")
    expect(message).to_have_text("one")
    api.store("c", delta(" two"))
    expect(message).to_have_text("one two")
    os.kill(stack.pids()["server"], signal.SIGKILL)
    writer.write("content.delta", {"messageId": "m", "delta": " three"}, chat_id="c")
    expect(page.get_by_role("status").first).to_contain_text("reconnecting")
    expect(message).to_have_text("one two three")
    writer.write("stream.truncated", {"messageId": "m", "keepChars": 3, "reason": "stopped"}, chat_id="c")
    expect(page.locator(".message")).to_contain_text("truncated: stopped")

    page.get_by_role("slider").focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    expect(message).to_have_text("one two")
    page.reload()
    expect(message).to_have_text("one two")
    assert page.url.endswith("#/chats/c/conversation?at=2")


def test_signing_in_and_the_empty_and_missing_states_say_what_to_do(page, api):
    expect(page.locator("main")).to_contain_text("No chats yet")
    assert api.key not in page.url
    page.go("chats/nope")
    expect(page.get_by_role("alert")).to_contain_text("has no chat 'nope'")
    page.get_by_role("button", name="Sign out").click()
    for key, expected in (("wrong", "unknown or revoked"), (api.key, "has no chat")):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(expected)


@pytest.fixture
def marked_up_run(writer, log):
    """Markup and control characters in every field that a view shows."""

    def fail():
        raise ValueError(MARKUP)

    def body(step):
        response = {"text": MARKUP, "usage": {"inputTokens": 5, "outputTokens": 1}}
        step.model_call(lambda: response, provider=MARKUP, model=MARKUP, messages=[MARKUP])
        step.tool_call(MARKUP, {MARKUP: MARKUP}, lambda: MARKUP * 5000)
        with pytest.raises(Exception, match="script"):
            step.tool_call(MARKUP, {}, fail)
        return step.sub_run(MARKUP, lambda run: MARKUP)

    runs = Runs(writer, log)
    runs.execute(MARKUP, lambda run: run.step(MARKUP, body, input=MARKUP))
    runs.fork(MARKUP, 2, f"fork {MARKUP}")
    for event_type, payload in {
        "message.added": {"role": MARKUP, "content": [{"text": MARKUP}], "messageId": "m"},
        "stream.truncated": {"messageId": "m", "reason": MARKUP},
        "subagent.spawned": {"name": MARKUP},
        "interrupt.requested": {"interruptId": MARKUP, "action": MARKUP},
        MARKUP: {MARKUP: MARKUP},
    }.items():
        last = writer.write(event_type, payload, chat_id=MARKUP, subagent_id=MARKUP, actor_id=MARKUP)
    log.wait_for(MARKUP, last)
    eventually(lambda: list(log.entities("interrupts")) and len(list(log.latest_chats())) == 3)


def test_logged_text_stays_text_in_every_view_at_a_phones_width(page, marked_up_run):
    chat = f"chats/{quote(MARKUP, safe='')}"
    page.set_viewport_size({"width": 375, "height": 700})
    for path, content in {
        "chats?search=IMG&runs=true": "tbody",
        "approvals": "tbody .text",
        "costs": "tbody",
        chat: ".conversation",
        f"{chat}/timeline": ".timeline",
        f"{chat}/steps/{quote(MARKUP, safe='')}": "h2",
        f"{chat}/cost": "tbody",
        f"{chat}/events": ".events",
        f"{chat}/state": "section",
        f"{chat}/artifacts": "tbody",
    }.items():
        page.go(path)
        page.locator(content).first.wait_for()
        page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
        expect(page.locator(content).first).to_contain_text("<script>document.title=1</script>")
        assert page.locator("body img, body script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    page.go(f"{chat}/timeline")
    expect(page.locator(".related a")).to_have_count(2)
    expect(page.locator(".heading")).to_contain_text("verified")


def test_the_terminal_gets_tables_with_no_control_characters_and_a_pipe_gets_json(stack, tenant, marked_up_run):
    items = stack.json("timeline", MARKUP, "--tenant", tenant)
    assert [(each["kind"], each["status"]) for each in items] == [
        *(("step", "completed"), ("model", "completed"), ("tool", "completed"), ("tool", "failed")),
        *(("tool", "completed"), ("subagent", "pending")),
    ]
    [step] = stack.json("step", MARKUP, MARKUP, "--tenant", tenant)
    assert (step["input"], step["output"], len(step["artifacts"])) == (MARKUP, MARKUP, 1)
    assert step["toolCalls"][0]["result"] == MARKUP * 5000
    for arguments in (
        ("timeline", MARKUP, "--table"),
        ("step", MARKUP, MARKUP, "--table"),
        ("events", MARKUP),
        ("state", MARKUP),
    ):
        printed = stack.run(*arguments, "--tenant", tenant).stdout
        assert "<script>" in printed and printed.replace("\n", "").isprintable()
    terminal, its_end = os.openpty()
    stack.spawn("timeline", MARKUP, "--tenant", tenant, stdout=its_end).wait()
    assert os.read(terminal, 100).startswith(b"ROW  STARTED")
    assert "has no chat" in stack.run("timeline", "nope", "--tenant", tenant, status=1).stderr
    assert "has no step" in stack.run("step", MARKUP, "nope", "--tenant", tenant, status=1).stderr
