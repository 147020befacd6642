// A chat's steps, calls and spans as a tree, beside the detail of the chosen one.

import { amend, chatLink, here } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, isBrowsersKey, steadily, update } from "../lib/dom.js";
import { refresher } from "../lib/live.js";
import { count, duration, number } from "../lib/text.js";
import { badge, meta, note, unreadValues } from "../lib/widgets.js";
import { detail } from "./detail.js";
import { listWindow } from "./window.js";

const PAGE_ITEMS = 200;
const MAX_INDENT = 10;
const hasRoomBeside = matchMedia("(width >= 60rem)");

const matters = (item) => item.kind !== "span" || item.status === "failed";
const startOf = (item) => Date.parse(item.startedAt ?? item.endedAt);

export function timeline({ id, refresh }) {
  const tree = h("div.tree", { role: "tree", ariaLabel: "Steps and calls", tabIndex: 0, onkeydown });
  const [above, below, opened] = [h("div"), h("div"), h("div")];
  const pane = refresher(showDetail);
  const close = h("button.close", { onclick: () => choose(null) }, "Close");
  const element = h(
    "div.split",
    null,
    h("div", null, above, tree, below),
    h("aside.detail", { ariaLabel: "Detail" }, close, pane.problem, opened),
  );
  const pages = listWindow((wanted) => get(["chats", id, "tree"], wanted), PAGE_ITEMS, refresh, { keepsRow: true });
  const closed = new Set();
  let chosenRow = Number(here().query.row) || null;
  let [page, position, lines] = [null, null, []];

  async function show(shown) {
    const isFirst = !page;
    position = shown;
    page = await pages.fetch(shown.at);
    if (isFirst && hasRoomBeside.matches) chosenRow ??= firstToSee(page.things)?.sequenceNumber;
    draw();
    if (isFirst || page.isJump) tree.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
    pane.refresh();
  }

  async function showDetail() {
    const row = chosenRow;
    const found = row && (await get(["chats", id, "item"], { row, at: position.at }));
    if (row !== chosenRow) return;
    if (found && found.item.sequenceNumber !== row) {
      chosenRow = found.item.sequenceNumber;
      draw();
      tree.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "center" });
    }
    const missing = row
      ? note(
          `Row ${number(row)} is part of no step or call up to this position. `,
          chatLink("See the events.", id, "events", { row }),
        )
      : note("Choose a step or a call.");
    update(opened, h("div", { key: found?.item.id }, found ? detail(id, found, position) : missing));
  }

  function choose(item) {
    chosenRow = item?.sequenceNumber;
    amend({ row: chosenRow });
    draw();
    tree.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
    pane.hurry();
  }

  function toggle(item, isClosed = !closed.has(item.id)) {
    closed[isClosed ? "add" : "delete"](item.id);
    draw();
  }

  function onkeydown(event) {
    if (isBrowsersKey(event)) return;
    const place = lines.findIndex((line) => line.item.sequenceNumber === chosenRow);
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
    if (step) choose((lines[place + step] ?? lines[place])?.item);
    else if (lines[place] && ["ArrowLeft", "ArrowRight"].includes(event.key))
      toggle(lines[place].item, event.key === "ArrowLeft");
    else return;
    event.preventDefault();
  }

  function draw() {
    const items = [...page.above, ...page.things];
    const plain = items.filter((item) => !matters(item)).length;
    const showsAll = Boolean(here().query.all) || plain === items.length;
    lines = linesOf(
      items,
      closed,
      (item) => showsAll || matters(item) || !item.parentId || item.sequenceNumber === chosenRow,
    );
    if (!showsAll)
      lines = lines.filter(
        ({ item, hasChildren }) => hasChildren || matters(item) || item.sequenceNumber === chosenRow,
      );
    const onchange = (event) => (amend({ all: event.target.checked && 1 }), draw());
    const chooser =
      plain > 0 &&
      plain < items.length &&
      h(
        "label.meta",
        null,
        h("input", { type: "checkbox", checked: showsAll, onchange }),
        ` Show all ${number(items.length)} spans`,
      );
    update(
      above,
      unreadValues(page.problems),
      chooser,
      pages.earlier(),
    );
    const scale = scaleOf(items);
    steadily(tree, () =>
      update(
        tree,
        lines.map((line) => row(line, scale)),
      ),
    );
    update(
      below,
      !items.length && note("No steps or calls here. See the ", chatLink("events", id, "events"), "."),
      pages.later(),
    );
    element.classList.toggle("has-choice", Boolean(chosenRow));
    tree.setAttribute("aria-activedescendant", `item-${chosenRow}`);
  }

  function row({ item, depth, hasChildren }, scale) {
    const isClosed = closed.has(item.id);
    const onToggle = (event) => (event.stopPropagation(), toggle(item));
    const twist = hasChildren
      ? h(
          "button.twist",
          { onclick: onToggle, tabIndex: -1, ariaLabel: isClosed ? "Open" : "Fold away" },
          isClosed ? "▸" : "▾",
        )
      : h("span.twist");
    const state = {
      role: "treeitem",
      ariaLevel: depth + 1,
      ariaSelected: item.sequenceNumber === chosenRow,
      ariaExpanded: hasChildren ? !isClosed : null,
    };
    return h(
      "div.item",
      { key: item.id, id: `item-${item.sequenceNumber}`, onclick: () => choose(item), ...state },
      h(
        "div.label",
        { style: { paddingLeft: `${0.9 * Math.min(depth, MAX_INDENT)}em` } },
        twist,
        h(`span.kind.${item.kind}`, null, item.kind),
        h("span.name", { title: item.name }, shortName(item)),
        marksOf(item),
      ),
      h("div.track", null, h(`span.${item.status === "failed" ? "failed" : item.kind}`, { style: scale(item) })),
      h("span.number.meta", null, duration(item.durationMs)),
    );
  }

  return { element, show };
}

const firstToSee = (items) =>
  items.findLast((item) => item.status === "failed") ?? items.find((item) => item.kind === "model") ?? items[0];
const shortName = ({ kind, name, parentId }) =>
  kind === "step" && parentId ? name.slice(parentId.length - "step:".length + 1) || name : name;

function marksOf({ status, retries, tokens }) {
  return [
    status !== "completed" && badge(status),
    retries > 0 && badge("pending", count(retries, "retry", "retries")),
    tokens && meta(`${number(tokens[0])} → ${number(tokens[1])}`),
  ];
}

/** Returns the lines of the tree from the top. An item that is not shown leaves its children to its parent. */
function linesOf(items, closed, isShown) {
  const ids = new Set(items.map((item) => item.id));
  const children = Map.groupBy(items, (item) => (ids.has(item.parentId) ? item.parentId : null));
  const reached = new Set();
  const lines = [];
  // Items whose parents form a circle are reached from no root, and so come last.
  const waiting = [...(children.get(null) ?? []), ...items].reverse().map((item) => [item, null]);
  while (waiting.length) {
    const [item, parent] = waiting.pop();
    if (reached.has(item)) continue;
    reached.add(item);
    let line = parent;
    if (isShown(item)) {
      line = {
        item,
        depth: parent ? parent.depth + 1 : 0,
        isHidden: parent && (parent.isHidden || closed.has(parent.item.id)),
      };
      if (parent) parent.hasChildren = true;
      lines.push(line);
    }
    waiting.push(...(children.get(item.id) ?? []).toReversed().map((child) => [child, line]));
  }
  return lines.filter((line) => !line.isHidden);
}

/** Returns the function that gives the place and the width of an item's bar. */
function scaleOf(items) {
  const start = Math.min(...items.map(startOf));
  const length = Math.max(1, ...items.map((item) => startOf(item) + (item.durationMs ?? 0) - start));
  return (item) => {
    const left = (100 * (startOf(item) - start)) / length;
    const width = item.durationMs === null ? 100 - left : (100 * item.durationMs) / length;
    return { marginLeft: `${Math.min(left, 98)}%`, width: `${width}%` };
  };
}
