// What stands above every tab of a chat: its labels and relatives, its run's outcome, and whether it verifies.

import { chatLink, link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, number, preview, time } from "../lib/text.js";
import { badge, details, errorBox, fields, meta, tagLinks, warning } from "../lib/widgets.js";

const VERIFY_AT_ONCE_ROWS = 5000;

/** The chat's status. That of the live summary is only shown for the row that it is known for. */
export function status({ run, summary, tombstone, summarisedThrough, lastSequenceNumber }, at) {
  if (tombstone?.reason === "erased") return badge("erased");
  if (run && (at || run.status !== "running")) return badge(run.status);
  if (at || !summary.status) return null;
  return badge(
    summary.status,
    summarisedThrough < lastSequenceNumber ? `${summary.status} at row ${number(summarisedThrough)}` : summary.status,
  );
}

export function labels({ summary: { userId, sessionId, tags }, run }, forks) {
  const related = (name, ids) =>
    ids.filter((each) => typeof each === "string").map((each) => meta(`${name} `, chatLink(each, each)));
  return [
    userId && meta("user ", link(userId, ["chats"], { user: userId })),
    sessionId && meta("session ", link(sessionId, ["sessions", sessionId])),
    tagLinks(tags),
    related("started by", [run?.parentRunId]),
    related("forked from", [run?.forkedFrom?.runId]),
    related("fork", forks),
  ];
}

export function notices({ tombstone, isSetAside, run }) {
  const outcome = () => fields({ Input: run.input, Output: run.output });
  return [
    tombstone &&
      warning(
        `This chat ${tombstone.reason === "erased" ? "was erased" : "has expired"}: ${preview(tombstone.by)} removed ${count(tombstone.rows, "row")} on `,
        time(tombstone.at),
        ".",
      ),
    isSetAside &&
      warning(
        "This chat is set aside, because a row was put into it from outside the pipeline. Its later events are held back until “turnlog mend” has run.",
      ),
    run?.error && h("div", { key: "error" }, errorBox(run.error)),
    run &&
      (run.input ?? run.output ?? null) !== null &&
      h(
        "div.outcome",
        { key: "outcome" },
        details(
          [
            meta(run.output === null ? "The run's input" : "The run's output"),
            h("span.preview", null, preview(run.output ?? run.input)),
          ],
          outcome,
        ),
      ),
  ];
}

/** Verifies a short chat at once, and a long one when asked. It says which rows it has checked. */
export function verification(id, { firstSequenceNumber: first, lastSequenceNumber: last }) {
  const element = h(
    "button.bare",
    { onclick: verify, title: "Check the hash chain and the signed checkpoints" },
    badge("plain", "verify"),
  );
  async function verify() {
    fill(element, badge("plain", "verifying…"));
    fill(
      element,
      await get(["chats", id, "verification"]).then(verdict, () => badge("behind", "not verified: try again")),
    );
  }
  function verdict({ damage, anchoredThrough, rows, tombstone }) {
    if (damage) return badge("damaged", `${damage.kind}: ${damage.message}`);
    const checked = tombstone && rows === 1 ? "tombstone verified" : `verified to row ${number(first + rows - 1)}`;
    return badge(
      "verified",
      `${checked}, ${anchoredThrough ? `signed to ${number(anchoredThrough)}` : "not signed yet"}`,
    );
  }
  if (last - first < VERIFY_AT_ONCE_ROWS) verify();
  return element;
}
