// The tenant's chats and runs, the latest first.

import { address, chatLink, link } from "../lib/address.js";
import { download, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { liveList } from "../lib/live.js";
import { money } from "../lib/money.js";
import { count, number, time } from "../lib/text.js";
import { badge, code, downloadButton, filters, input, period, select, table, tagLinks } from "../lib/widgets.js";

const STATUSES = ["active", "waiting", "completed", "failed", "erased", "expired"];
// Servers and proxies refuse a longer address.
const MAX_QUERY_CHARS = 4000;

export function chats({ search, status, runs, user, session, tag, score, since, after }) {
  const narrowed = { search, status, runs, user, session, tag, score, since };
  const isNarrowed = after || Object.values(narrowed).some(Boolean);
  async function load() {
    const page = await get(["activity"], { ...narrowed, after, limit: 50 });
    const costs = await costsOf(page.chats.map((chat) => chat.chatId)).catch(() => null);
    return { items: page.chats.map((chat) => ({ ...chat, costs })), next: page.next };
  }
  const save = () => download(["dataset"], narrowed, "dataset.jsonl");
  return [
    filters(
      input("Search by id", "search"),
      input("User", "user"),
      input("Session", "session"),
      input("Tag, as name=value", "tag"),
      input("Score, as name=value", "score"),
      select("Status", "status", [["", "Any status"], ...STATUSES.map((each) => [each, each])]),
      select("Kind", "runs", [
        ["", "Chats and runs"],
        ["true", "Runs only"],
      ]),
      period(),
      h("button", null, "Search"),
      downloadButton("Export", save, "Download these chats as a dataset"),
    ),
    liveList({
      load,
      keyOf: (chat) => chat.chatId,
      render: (items) =>
        table(
          ["Chat", "Status", "User~", "Session~", "Events#~", "Last activity~", "Cost#"],
          items,
          cells,
          (chat) => chat.chatId,
        ),
      nothing: isNarrowed
        ? ["No chat matches. ", link("Clear the filters.", ["chats"])]
        : ["No chats yet. Send events to ", code("POST /v1/events"), ", or run ", code("turnlog ingest FILE"), "."],
    }),
  ];
}

function cells({ chatId, isRun, status, errors, userId, sessionId, tags, events, lastAt, costs }) {
  return [
    h(
      "div.line",
      null,
      chatLink(chatId, chatId, isRun && "timeline"),
      isRun && badge("run"),
      h("span.wide", null, tagLinks(tags)),
    ),
    h(
      "div.line",
      null,
      badge(status),
      errors > 0 && link(badge("error", count(errors, "error")), ["errors"], { chat: chatId }),
    ),
    userId && link(userId, ["chats"], { user: userId }),
    sessionId && link(sessionId, ["sessions", sessionId]),
    number(events),
    time(lastAt),
    costs ? money(costs.get(chatId)) : "unknown",
  ];
}

async function costsOf(ids) {
  const batches = [];
  for (const id of ids) {
    if (!batches.length || address([], { chat: [...batches.at(-1), id] }).length > MAX_QUERY_CHARS) batches.push([]);
    batches.at(-1).push(id);
  }
  const costs = new Map();
  for (const chat of batches) {
    for (const line of (await get(["costs"], { by: "chat", chat })).costs) costs.set(line.chat, line);
  }
  return costs;
}
