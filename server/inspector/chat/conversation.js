// A chat or a session as its user saw it.

import { chatLink, here } from "../lib/address.js";
import { get } from "../lib/api.js";
import { approval } from "../lib/approval.js";
import { h, steadily, update } from "../lib/dom.js";
import { images, said } from "../lib/messages.js";
import { duration, preview, time } from "../lib/text.js";
import { badge, code, details, errorBox, fields, meta, note, unreadValues } from "../lib/widgets.js";
import { listWindow } from "./window.js";

const PAGE_ENTRIES = 50;
const NEAR_THE_END_PX = 80;
const REFERENCE = "artifact://sha256:";

const isAtTheEnd = () => innerHeight + scrollY > document.documentElement.scrollHeight - NEAR_THE_END_PX;

/** `parts` name a chat or a session. */
export function conversation({ parts, refresh }) {
  const element = h("div.conversation");
  const pages = listWindow((wanted) => get([...parts, "conversation"], wanted), PAGE_ENTRIES, refresh);
  let isFirst = true;
  let focus = null;
  // The foot of a page that has more after it is not the end of the chat.
  let showsLast = false;

  function isFollowing(at) {
    const isBeingRead = element.contains(getSelection().anchorNode) && !getSelection().isCollapsed;
    return showsLast && !at && isAtTheEnd() && !isBeingRead && !element.querySelector("details[open]");
  }

  async function show({ at, about }) {
    const page = await pages.fetch(at, isFollowing(at));
    const follows = page.later === null && isFollowing(at);
    showsLast = page.later === null;
    focus = page.focus ?? focus;
    const context = { at, about, chatId: parts[1], problems: page.problems };
    const entries = page.things.filter(saysSomething).map((each) => entry(each, context, each.place === focus));
    const content = [
      unreadValues(page.problems),
      pages.earlier(),
      entries,
      !entries.length && nothing(parts, about),
      pages.later(),
    ];
    steadily(element, () => update(element, content));
    if (isFirst && focus) element.querySelector(".focus")?.scrollIntoView({ block: "center" });
    else if (follows || ((isFirst || page.isJump) && page.later === null && !here().query.from))
      scrollTo(0, document.documentElement.scrollHeight);
    else if (page.isJump) scrollTo(0, 0);
    isFirst = false;
  }
  return { element, show };
}

function nothing([kind, id], about) {
  if (about?.tombstone) return null;
  if (kind !== "chats") return note("This session has no messages.");
  return note(
    "No messages here. See the ",
    chatLink("timeline", id, "timeline"),
    " or the ",
    chatLink("events", id, "events"),
    ".",
  );
}

// A message that only asks for tools is followed by those calls, which say the same.
function saysSomething({ kind, state }) {
  return (
    kind !== "message" ||
    state.content !== "" ||
    state.status !== "complete" ||
    state.details?.media ||
    state.details?.thinking
  );
}

function entry(thing, context, isFocus) {
  const chatId = thing.state.chatId ?? context.chatId;
  const element = { message, tool, approval: asking }[thing.kind](thing, { ...context, chatId });
  element.classList.toggle("focus", isFocus);
  return Object.assign(element, { key: thing.id });
}

function message({ state, said: blocks, sequenceNumber }, { chatId, problems }) {
  const { role, content, status, corrected, reason, createdAt, details: more } = state;
  const isLost =
    problems.length > 0 &&
    typeof content === "string" &&
    content !== "" &&
    REFERENCE.startsWith(content.slice(0, REFERENCE.length));
  function body() {
    if (isLost) return note("This text cannot be read from the artifact store.");
    if (blocks?.length) return [blocks.map((each) => said(each)), images(content)];
    return said(
      { text: content, thinking: more?.thinking, media: more?.media },
      status === "streaming" ? Infinity : 3000,
    ).concat(images(more?.parts));
  }
  if (role === "system" || role === "tool") {
    return h(
      "article.aside",
      null,
      details(
        [
          meta(role === "tool" ? "Tool result, as the model got it" : "System prompt"),
          h("span.preview", null, preview(blocks?.[0]?.text ?? content)),
        ],
        body,
      ),
    );
  }
  const marks = [
    status === "streaming" && badge(status),
    status === "truncated" && badge(status, reason ? `truncated: ${reason}` : status),
    corrected && badge("corrected"),
  ];
  const isCall = state.messageId.startsWith("otel-") || more?.callId;
  const source = chatLink(isCall ? "call" : "row", chatId, isCall ? "timeline" : "events", { row: sequenceNumber });
  return h(
    role === "user" ? "article.message.user" : "article.message",
    null,
    h("div.meta", null, h("strong", null, role), time(createdAt), source, marks),
    body(),
  );
}

function tool({ state, sequenceNumber }, { chatId }) {
  const { toolName, toolCallId, status, durationMs, args, result, error } = state;
  const summary = [
    code(toolName ?? toolCallId),
    status !== "completed" && badge(status),
    meta(duration(durationMs)),
    h("span.preview", null, preview(args)),
  ];
  const content = () => [
    errorBox(error),
    fields({ Arguments: args, Result: result }),
    images(result),
    h("p", null, chatLink("Show in the timeline", chatId, "timeline", { row: sequenceNumber })),
  ];
  return h("article.aside.tool", null, details(summary, content));
}

function asking({ state }, { chatId, at, about }) {
  const hasEnded = ["completed", "failed"].includes(about?.run?.status);
  return h("article.card", null, approval(chatId, state, { canAnswer: !at && !hasEnded }));
}
