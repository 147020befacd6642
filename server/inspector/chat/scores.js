// A chat's scores, and a form that adds one.

import { asTyped, get, mayWrite, post } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { preview, time } from "../lib/text.js";
import { acting, clipped, note, table } from "../lib/widgets.js";

export function scores({ id }) {
  const list = h("div");
  const cells = (each) => [
    each.listedName,
    preview(each.value),
    clipped("div.text", each.comment ?? ""),
    each.by,
    time(each.listedAt),
  ];
  async function show({ at }) {
    const found = await get(["chats", id, "projections", "chat-scores"], { at });
    update(
      list,
      found.length
        ? table(["Score", "Value", "Comment", "By~", "When~"], found, cells)
        : note("No scores up to this row."),
    );
  }
  return { element: h("div", null, mayWrite() && form(id), list), show };
}

const NUMBER_OR_BOOLEAN = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)$/;

// People write .5, which JSON does not.
function valueOf(text) {
  const json = text.replace(/^(-?)\./, (_, sign) => `${sign}0.`);
  return NUMBER_OR_BOOLEAN.test(json) ? asTyped(json) : text;
}

function form(id) {
  function onsubmit(event) {
    event.preventDefault();
    const { name, value, comment } = Object.fromEntries(new FormData(event.target));
    const score = { name: name.trim(), value: valueOf(value.trim()), comment: comment || undefined };
    acting(event.target, () => post(["chats", id, "scores"], score).then(() => event.target.reset()));
  }
  const field = (label, name, required) =>
    h("input", { name, required, pattern: ".*\\S.*", placeholder: label, ariaLabel: label });
  return h(
    "form.filters",
    { onsubmit },
    field("Name", "name", true),
    field("Value", "value", true),
    field("Comment", "comment", false),
    h("button", null, "Add a score"),
    h("output"),
  );
}
