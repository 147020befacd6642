// All that is known of one step, call or span.

import { chatLink } from "../lib/address.js";
import { approval } from "../lib/approval.js";
import { h } from "../lib/dom.js";
import { images, transcript } from "../lib/messages.js";
import { callsOf, money } from "../lib/money.js";
import { capitalised, duration, number, time } from "../lib/text.js";
import {
  badge,
  clipped,
  code,
  details,
  errorBox,
  fields,
  meta,
  note,
  pairs,
  table,
  unreadValues,
  warning,
} from "../lib/widgets.js";
import { artifact } from "./artifacts.js";

export function detail(id, { item, detail: known, rows, problems }, { at, about }) {
  const { cost, prompt, answer } = known;
  const attributes = Object.entries(known.attributes ?? {});
  const subRun = [known.args?.subRunId, known.result?.runId].find((each) => typeof each === "string");
  const canAnswer = !at && !["completed", "failed"].includes(about.run?.status);
  const recorded = ({ sequenceNumber, type, payload }) =>
    details([meta(sequenceNumber), code(type)], () => [
      clipped("pre", payload),
      chatLink("Show among the events", id, "events", { row: sequenceNumber }),
    ]);
  return [
    h("h2", null, h(`span.kind.${item.kind}`, null, item.kind), item.name, badge(item.status)),
    facts({
      Started: time(item.startedAt),
      Took: duration(item.durationMs),
      Until: time(known.wakeAt),
      ...usageOf(cost),
      "Sub-run": subRun && chatLink(subRun, subRun),
    }),
    unreadValues(problems),
    known.note && warning(`${capitalised(known.note)}.`),
    cost?.unpricedCalls > 0 && cost.notes.map((each) => note(each)),
    errorBox(known.error),
    item.kind === "approval"
      ? approval(id, known, { canAnswer })
      : fields({
          Input: known.input,
          Arguments: known.args,
          Request: known.request,
          Result: known.result,
          Output: known.output,
        }),
    transcript("Answer", answer),
    transcript("Prompt", prompt),
    item.kind === "model" &&
      !prompt?.length &&
      !answer?.length &&
      note("The prompt and the answer of this call were not recorded."),
    attributes.length > 0 && h("section", { key: "attributes" }, h("h3", null, "Attributes"), pairs(attributes)),
    h("div", { key: "images" }, images(rows)),
    known.attempts?.length > 1 &&
      h(
        "section",
        { key: "attempts" },
        h("h3", null, "Attempts"),
        table(["No.", "Status", "Started~", "Error"], known.attempts, attempt),
      ),
    known.artifacts?.length > 0 &&
      h(
        "section",
        { key: "artifacts" },
        h("h3", null, "Artifacts"),
        known.artifacts.map((each) => artifact(id, each)),
      ),
    h("section.events", { key: "rows" }, h("h3", null, "Recorded as"), rows.map(recorded)),
  ];
}

const attempt = (each) => [
  each.attempt,
  badge(each.status),
  time(each.startedAt),
  each.error && clipped("div.error", each.error.message ?? each.error),
];

function usageOf(cost) {
  if (!cost || !callsOf(cost)) return {};
  const some = (tokens) => tokens > 0 && number(tokens);
  return {
    "Tokens in": some(cost.inputTokens),
    Cached: some(cost.cachedInputTokens),
    "Tokens out": some(cost.outputTokens),
    Reasoning: some(cost.reasoningTokens),
    Cost: money(cost),
  };
}

function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h(
    "div.facts",
    null,
    given.map(([name, value]) => h("div", null, meta(name), h("div", null, value))),
  );
}
