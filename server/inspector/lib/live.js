// Keeping a view current without moving what the user is reading.

import { here, link } from "./address.js";
import { pause, viewSignal } from "./api.js";
import { h, update } from "./dom.js";
import { doubtOfLists, onBeat } from "./pulse.js";
import { failure, note, warning } from "./widgets.js";

const LEAST_REST_MS = 80;

/**
 * Returns `refresh`, which runs `draw` once more, and the `problem` element, which says why the last run failed.
 * Runs never overlap, and after each comes a rest of `restFactor` times its length, which spares the server.
 * `hurry` is for what the user asks: it refreshes without that rest.
 */
export function refresher(draw, restFactor = 2) {
  const signal = viewSignal();
  const problem = h("div");
  let isDrawing = false;
  let isStale = false;
  let hurried = Promise.withResolvers();
  async function refresh() {
    isStale = true;
    if (isDrawing) return;
    isDrawing = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      hurried = Promise.withResolvers();
      const started = performance.now();
      const error = await draw().then(
        () => null,
        (reason) => reason,
      );
      update(problem, error && failure(error, hurry));
      const rest = pause(error ? 0 : restFactor * (performance.now() - started), signal);
      await pause(LEAST_REST_MS, signal);
      await Promise.race([rest, hurried.promise]);
    }
    isDrawing = false;
  }
  function hurry() {
    hurried.resolve();
    refresh();
  }
  return { refresh, hurry, problem };
}

/** Shows what `load` gives, again at every beat. After a failure the last content stays, under the reason. */
export function live(load, render) {
  const content = h("div", null, note("Loading…"));
  let hasLoaded = false;
  async function draw() {
    try {
      update(content, render(await load(), content));
      hasLoaded = true;
    } finally {
      if (!hasLoaded) update(content);
    }
  }
  const { refresh, problem } = refresher(draw, 5);
  onBeat(refresh);
  refresh();
  return [problem, content];
}

/** Says that a list is empty only if that is known. */
export function empty(certain, doubt = doubtOfLists()) {
  return doubt ? warning(`Nothing to show so far, but there may be: ${doubt}.`) : note(certain);
}

const isInUse = (element) =>
  scrollY > 0 || element.matches(":hover, :focus-within") || element.contains(getSelection().anchorNode);

/**
 * A live page of a list. `load` gives its `items` and the `next` cursor. While the user is at work in the list, its
 * items keep their places and are only brought up to date, and a button offers the new order.
 */
export function liveList({ load, keyOf, render, nothing }) {
  let shown = [];
  function draw(page, content, isAsked = false) {
    const fresh = new Map(page.items.map((item) => [keyOf(item), item]));
    const isHeld = !isAsked && shown.length > 0 && isInUse(content);
    shown = isHeld ? shown.map((item) => fresh.get(keyOf(item)) ?? { ...item, isGone: true }) : page.items;
    const hasNews = String(shown.map(keyOf)) !== String([...fresh.keys()]);
    const { parts, query } = here();
    return [
      hasNews &&
        h("button.news", { key: "news", onclick: () => update(content, draw(page, content, true)) }, "Show updates"),
      h("div", { key: "items" }, shown.length ? render(shown, page) : empty(nothing, page.doubt || undefined)),
      h(
        "p.pager",
        { key: "pager" },
        query.after && link("First page", parts, { ...query, after: null }),
        page.next && link("Next page", parts, { ...query, after: page.next }),
      ),
    ];
  }
  return live(load, draw);
}
