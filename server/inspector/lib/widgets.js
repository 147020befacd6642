// The small parts that views are made of.

import { address, go, here, link } from "./address.js";
import { fill, h } from "./dom.js";
import { asText, number, preview } from "./text.js";

const TONES = {
  good: ["completed", "complete", "verified", "live", "approve"],
  bad: ["failed", "timeout", "damaged", "deny", "error", "silent"],
  warn: ["waiting", "pending", "truncated", "corrected", "behind", "erased", "expired", "edit"],
  busy: ["active", "running", "streaming"],
};
const LONG_BASE64 = /[A-Za-z0-9+/]{400,}=*/g;

export const note = (...children) => h("p.note", null, children);
export const warning = (...children) => h("p.banner", null, children);
export const meta = (...children) => h("span.meta", null, children);
export const code = (text) => h("code", null, text);
export const failure = (error, retry) =>
  h("p.banner.failure", { role: "alert" }, error.message, " ", retry && h("button", { onclick: retry }, "Try again"));

export function badge(word, text = word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
  return h(`span.badge.${tone}`, null, text);
}

/** Links each tag to the chats that have it. */
export function tagLinks(tags) {
  return Object.entries(tags ?? {}).map(([name, value]) =>
    link(badge("tag", `${name}=${preview(value)}`), ["chats"], { tag: `${name}=${asText(value)}` }),
  );
}

/** A button that fetches something for its user. Until the next click, it shows why that failed. */
export function downloadButton(label, start, title = "") {
  const onclick = ({ target }) => {
    fill(target, label);
    start().catch((error) => fill(target, error.message));
  };
  return h("button", { type: "button", onclick, title }, label);
}

/** Says why large values are missing from a view. */
export const unreadValues = (problems) => problems.map((each) => warning(`A large value cannot be shown: ${each}.`));

/** Shows a value as text. A long one is cut, and encoded data is left out, until the whole is asked for. */
export function clipped(tag, value, limit = 2000) {
  const text = asText(value);
  const head = text
    .slice(0, 100 * limit)
    .replace(LONG_BASE64, (data) => (/[A-Z]/.test(data) && /\d/.test(data) ? "[encoded data]" : data))
    .slice(0, limit);
  const showAll = (element) => Object.assign(fill(element, text), { isWhole: true });
  const onclick = (event) => showAll(event.currentTarget.parentElement);
  const element = h(tag, { adopt: (old) => old.isWhole && showAll(element) }, head);
  if (head !== text) element.append("… ", h("button", { onclick }, `Show all ${number(text.length)} characters`));
  return element;
}

/** A part that opens. Its content is made only then, and it stays as the user left it. */
export function details(summary, content, isOpen = false) {
  const addContent = (element) =>
    element.open && element.children.length === 1 && element.append(h("div", null, content()));
  function adopt(old) {
    element.open = old.open;
    addContent(element);
  }
  const element = h(
    "details",
    { open: isOpen, adopt, ontoggle: (event) => addContent(event.currentTarget) },
    h("summary", null, summary),
  );
  addContent(element);
  return element;
}

/** Shows each value that is set under its name. */
export function fields(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== undefined);
  return given.map(([name, value]) => h("section", { key: name }, h("h3", null, name), clipped("pre", value)));
}

/** Shows pairs of a name and a value side by side. */
export const pairs = (entries) =>
  h(
    "dl",
    null,
    entries.map(([name, value]) => [h("dt", null, name), h("dd", null, clipped("div.text", value, 600))]),
  );

/** Shows an error by its message, with the rest of it folded away. */
export function errorBox(error) {
  if (!error) return null;
  const hasMore =
    typeof error === "object" && Object.entries(error).some(([name, value]) => name !== "message" && value);
  return h(
    "div.banner.failure",
    null,
    clipped("div.text", error.message ?? error),
    hasMore &&
      details("Details", () => [fields({ Stack: error.stack }), clipped("pre", { ...error, stack: undefined })]),
  );
}

/** A heading that has a "#" stands over numbers, and one that has a "~" is left out on a phone. */
export function table(headings, items, cellsOf, keyOf = () => null) {
  const classes = headings.map((name) => (name.includes("#") ? ".number" : "") + (name.includes("~") ? ".wide" : ""));
  const head = headings.map((name, place) => h(`th${classes[place]}`, { scope: "col" }, name.replace(/[#~]/g, "")));
  const row = (item) =>
    h(
      "tr",
      { key: keyOf(item) },
      cellsOf(item).map((cell, place) => h(`td${classes[place]}`, null, cell)),
    );
  return h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, items.map(row)));
}

/** A field of `filters` that chooses among pairs of a value and its text. */
export function select(label, name, options, fallback = "") {
  const chosen = here().query[name] ?? fallback;
  const known = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const option = ([value, text]) => h("option", { value, defaultSelected: value === chosen }, text);
  return h(
    "select",
    { name, ariaLabel: label, onchange: (event) => event.target.form.requestSubmit() },
    known.map(option),
  );
}

export const input = (label, name, type = "search") =>
  h("input", { name, type, value: here().query[name] ?? "", placeholder: label, ariaLabel: label });

export const period = () =>
  select("Period", "since", [
    ["", "All time"],
    ["1h", "Last hour"],
    ["1d", "Last day"],
    ["7d", "Last 7 days"],
    ["30d", "Last 30 days"],
  ]);

/** A form that goes to the first page of the same view, with its fields in the address. */
export function filters(...controls) {
  function onsubmit(event) {
    event.preventDefault();
    const { parts, query } = here();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    go(`#/${address(parts, { ...query, after: null, from: null, ...Object.fromEntries(given) })}`);
  }
  return h("form.filters", { onsubmit }, controls);
}

/** Runs what a button or a form asks for, and shows what `act` returns, or why it failed, in the form's output. */
export async function acting(form, act) {
  if (form.isSending) return; // a double click asks once
  form.isSending = true;
  const output = form.querySelector("output");
  fill(output, "Sending…");
  fill(output, await act().catch((error) => h("span.error", { role: "alert" }, error.message)));
  form.isSending = false;
}

/** An element that is filled once its content has loaded, or with the reason why it has not. */
export function loading(load, element = h("div", { isFixed: true, key: "loading" })) {
  load().then(
    (content) => fill(element, content),
    (error) =>
      error.name === "AbortError" ||
      fill(
        element,
        failure(error, () => loading(load, element)),
      ),
  );
  return fill(element, note("Loading…"));
}
