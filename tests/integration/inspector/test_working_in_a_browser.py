"""Paging, the keyboard and the forms do what their user asked for, once."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.api import delta
from support.spans import TRACE, request, span
from turnlog.schemas.labels import LABELLED


def event(event_type, **payload):
    return {"type": event_type, "payload": payload}


def test_paging_skips_nothing_and_the_address_keeps_the_place(page, api):
    api.store("c", *[event("message.user", content=f"question {number}") for number in range(1, 351)])
    texts = page.locator(".message .text")
    page.go("chats/c/conversation?row=200")
    page.get_by_role("button", name="Go to the start").click()
    expect(texts.first).to_have_text("question 1")
    page.reload()
    expect(texts.first).to_have_text("question 1")
    for last in range(50, 350, 50):
        expect(texts.last).to_have_text(f"question {last}")
        page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
        page.get_by_role("button", name="Show later").click()
        expect(page.get_by_text(f"question {last + 1}", exact=True)).to_be_attached()
        expect(page.get_by_text(f"question {last}", exact=True)).to_be_in_viewport()

    page.go("chats/c")
    page.get_by_role("button", name="Show earlier").click()
    expect(texts.first).to_have_text("question 251")
    page.reload()
    expect(texts.first).to_have_text("question 251")


def test_the_end_of_a_chat_is_followed_only_by_a_reader_who_is_there(page, api):
    api.store("c", *[event("message.user", content="earlier")] * 30)
    last = page.locator(".message").last
    page.go("chats/c")
    expect(last).to_be_in_viewport()
    api.store("c", delta("line\n" * 80), event("message.user", content="newer"))
    expect(last).to_contain_text("newer")
    expect(last).to_be_in_viewport()
    page.evaluate("scrollTo(0, 300)")
    api.store("c", delta("more\n" * 80), event("message.user", content="newest"))
    expect(last).to_contain_text("newest")
    assert page.evaluate("scrollY") == pytest.approx(300, abs=2)


def test_keys_begin_at_what_is_in_sight_and_leave_the_browsers_own_alone(page, api):
    api.store("c", *[event("message.user", content=f"question {number}") for number in range(1, 41)])
    page.go("chats/c")
    expect(page.locator(".message").last).to_be_in_viewport()
    page.keyboard.press("k")
    expect(page.locator(".message:focus-within")).to_contain_text("question 40")
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("j")
    expect(page.locator(".message:focus-within")).to_contain_text("question 3")

    assert api.post("/v1/traces", json=request(span(1), span(2, 1))).status_code == 200
    page.go(f"chats/{TRACE}/timeline")
    expect(page.get_by_role("treeitem", selected=True)).to_be_visible()
    press = """(tree, altKey) =>
        tree.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft", altKey, cancelable: true}))"""
    assert [page.get_by_role("tree").evaluate(press, has_alt) for has_alt in (True, False)] == [True, False]


def test_an_edit_is_sent_as_it_stands_and_only_once(page, api):
    details = {"costUsd": 40, "account": 12345678901234567890}
    api.store("c", event("interrupt.requested", interruptId="i", details=details))
    sent = []
    page.on("request", lambda each: each.method == "POST" and sent.append(each.post_data))
    page.go("chats/c")
    page.get_by_text("Edit", exact=True).click()
    editor = page.get_by_label("The edit, as JSON")
    assert json.loads(editor.input_value()) == details
    editor.fill("{")
    page.get_by_role("button", name="Send the edit").click()
    expect(page.get_by_role("alert")).to_contain_text("JSON")
    edit = '{"costUsd":4.10,"account":12345678901234567890}'
    editor.fill(edit)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("without your edit")
    page.get_by_role("button", name="Send the edit").evaluate("button => (button.click(), button.click())")
    expect(page.locator(".card")).to_contain_text("Edited to")
    assert sent == [f'{{"decision":"edit","edit":{edit}}}']


@pytest.mark.parametrize(("typed", "sent"), [("007", "007"), ("0x10", "0x10"), ("-.5", -0.5), ("true", True)])
def test_a_score_is_sent_as_it_is_typed(page, api, typed, sent):
    api.store("c", event("message.user", content="hello"))
    page.go("chats/c/scores")
    page.get_by_label("Name").fill("grade")
    page.get_by_label("Value").fill(typed)
    with page.expect_request(lambda each: each.method == "POST") as posted:
        page.keyboard.press("Enter")
    assert posted.value.post_data_json["value"] == sent


@pytest.mark.parametrize("browsers_time", ["2010-01-01", "3010-01-01"])
def test_an_approval_that_has_timed_out_by_the_servers_clock_offers_no_answer(page, api, browsers_time):
    page.clock.set_system_time(browsers_time)
    for year in (2020, 2999):
        asked = event(
            "interrupt.requested", interruptId=str(year), operationId="o", timeoutAt=f"{year}-01-01T00:00:00Z"
        )
        api.store("c", asked)
    page.go("chats/c")
    expect(page.locator(".card").last.get_by_role("button", name="Approve")).to_be_visible()
    expect(page.locator(".card").first).to_contain_text("too late to answer")
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)


def test_a_long_tag_links_to_its_chats(page, api):
    value = "v" * 300
    api.store("c", event(LABELLED, tags={"long": value}))
    page.go("chats/c")
    expect(page.get_by_role("link", name="long=")).to_have_attribute("href", re.compile(value))


def test_a_slow_answer_shows_that_it_loads_and_does_not_delay_the_next_click(page, api):
    api.store("c", *[event("message.user", content=f"question {number}") for number in range(1, 61)])
    held = []
    page.clock.install()
    page.route("**/v1/chats/c/conversation*", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/chats/c/conversation*"):
        page.go("chats/c")
    expect(page.locator("main")).to_contain_text("Loading…")
    page.clock.fast_forward("10:00")
    held[0].continue_()
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".message")).to_have_count(60)
    expect(page.locator("main")).not_to_contain_text("Loading…")


def test_empty_and_missing_things_and_failures_and_the_smallest_costs_are_named(page, api):
    expect(page.locator("main")).to_contain_text("No chats yet")
    page.go("nowhere")
    expect(page.locator("main")).to_contain_text("There is no such page")
    page.go("chats/c")
    expect(page.get_by_role("alert")).to_contain_text("no chat 'c'")
    expect(page.locator("main")).not_to_contain_text("Loading…")
    model = {"provider": "openai", "modelId": "gpt-4o-mini"}
    api.store(
        "c",
        event("tool.started", toolCallId="t", toolName="find"),
        event("tool.failed", toolCallId="t", error={"message": "no such order"}),
        event("harness.model.responded", model=model, response={"usage": {"inputTokens": 1, "outputTokens": 0}}),
    )
    page.go("chats/c/cost")
    expect(page.locator(".money").last).to_have_text("$0.00000015")
    page.go("tools")
    page.get_by_role("link", name="1 (100.0 %)").click()
    page.get_by_role("link", name="find").click()
    expect(page.locator(".detail .failure")).to_contain_text("no such order")
    page.go("chats/c/timeline?at=1")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    expect(page.locator(".detail h2")).to_contain_text("pending")
