// Building elements. A string child is always a text node, so logged text never becomes markup.

export function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (key === "style") Object.assign(element.style, value);
    else element[key] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// The element keeps its identity while its data is the same, and with it focus, selection and open details.
export function keyed(container, items, keyOf, render) {
  const before = container.rendered ?? new Map();
  container.rendered = new Map();
  items.forEach((item, place) => {
    const [key, version] = [keyOf(item), JSON.stringify(item)];
    const old = before.get(key);
    const element = old?.version === version ? old.element : render(item);
    if (old && element !== old.element) old.element.replaceWith(element);
    if (container.children[place] !== element) container.insertBefore(element, container.children[place] ?? null);
    container.rendered.set(key, { version, element });
  });
  while (container.children.length > items.length) container.lastChild.remove();
}

export function address(parts, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const search = String(new URLSearchParams(given.filter(([, value]) => value || value === 0)));
  return parts.map((part) => encodeURIComponent(String(part).toWellFormed())).join("/") + (search && `?${search}`);
}

export const link = (text, parts, query) => h("a", { href: `#/${address(parts, query)}` }, text);
export const chatLink = (id) => link(String(id), ["chats", id]);
export const note = (...children) => h("p.note", null, children);
export const number = (value) => value.toLocaleString("en");
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const dollars = (cost) => (cost === null ? "no price" : `$${cost.toFixed(cost && cost < 0.1 ? 5 : 2)}`);

const TONES = {
  good: ["completed", "complete", "verified", "live", "approve"],
  bad: ["failed", "timeout", "damaged", "deny", "error"],
  warn: ["waiting", "pending", "truncated", "corrected", "reconnecting", "erased", "expired"],
  busy: ["active", "running", "streaming"],
};

export function badge(word, text = word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
  return h(`span.badge.${tone}`, null, text);
}

export function time(iso) {
  const text = new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return h("time", { dateTime: iso, title: iso }, text);
}

export function duration(ms) {
  if (ms === null) return "";
  return ms < 1000 ? `${Math.round(ms)} ms` : ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

// A long text is cut until it is asked for: one value can have megabytes.
export function clipped(tag, value, limit = 1200) {
  const text = asText(value) ?? "";
  const element = h(tag, null, text.slice(0, limit));
  const showAll = () => fill(element, text);
  if (text.length > limit) element.append("… ", h("button", { onclick: showAll }, `Show all ${number(text.length)} characters`));
  return element;
}

export function details(summary, content) {
  const open = (event) => event.target.children.length === 1 && event.target.append(h("div", null, content()));
  return h("details", { ontoggle: open }, h("summary", null, summary));
}

export function fields(entries) {
  const set = Object.entries(entries).filter(([, value]) => value !== null && value !== undefined);
  return set.map(([name, value]) => [h("h3", null, name), clipped("pre", value)]);
}

// A heading that ends in "#" stands over numbers, and one that ends in "~" is left out on a phone.
export function table(headings, rows) {
  const classes = headings.map((name) => (name.includes("#") ? ".number" : "") + (name.endsWith("~") ? ".wide" : ""));
  const head = headings.map((name, place) => h(`th${classes[place]}`, { scope: "col" }, name.replace(/[#~]/g, "")));
  const body = rows.map((cells) => h("tr", null, cells.map((cell, place) => h(`td${classes[place]}`, null, cell))));
  return h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, body));
}

export function select(label, name, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === (chosen ?? "") }, text);
  return h("select", { name, ariaLabel: label, onchange: (event) => event.target.form.requestSubmit() }, options.map(option));
}

// Submitting it goes to the same view, with the fields in the address.
export function filters(parts, kept, ...controls) {
  function onsubmit(event) {
    event.preventDefault();
    location.hash = `#/${address(parts, { ...kept, ...Object.fromEntries(new FormData(event.target)) })}`;
  }
  return h("form.filters", { onsubmit }, controls);
}

export function failure(error, retry) {
  return h("p.note.failure", { role: "alert" }, error.message, " ", h("button", { onclick: retry }, "Try again"));
}

// Fills the element once its content has loaded, or with the reason why it has not.
export function loading(element, load, placeholder = note("Loading…")) {
  fill(element, placeholder);
  load().then(
    (content) => fill(element, content),
    (error) => error.name === "AbortError" || fill(element, failure(error, () => loading(element, load, placeholder))),
  );
  return element;
}
