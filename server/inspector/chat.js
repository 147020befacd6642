// One chat: its heading, its tabs, and the position in its log that they show.

import { follow, get, pause } from "./api.js";
import { address, badge, failure, fill, h, link, loading, note, number } from "./dom.js";
import { conversation, timeline } from "./story.js";
import { artifacts, cost, events, state, step } from "./records.js";

// Each makes its element once, and returns it with the function that brings it to a position.
const TABS = { conversation, timeline, cost, events, artifacts, state };
const WINDOW_ROWS = 1000;
const VERIFY_AT_ONCE_ROWS = 5000;

export async function chat([id, tab = "conversation", ...rest], query) {
  const about = await get(["chats", id]);
  const make = tab === "steps" ? step : Object.hasOwn(TABS, tab) && TABS[tab];
  if (!make) return note("There is no such page. ", link("Go to the chat.", ["chats", id]));
  let last = about.lastSequenceNumber;
  let at = query.at ? Math.min(Number(query.at) || last, last) : null;
  const rows = Number(query.rows) || WINDOW_ROWS;
  const view = make(id, query, rest.join("/"));
  const [status, connection, earlier, problem, tabs] = [h("span"), h("span", { role: "status" }), h("div"), h("div"), h("nav.tabs")];
  const slider = h("input", { type: "range", min: about.firstSequenceNumber, ariaLabel: "Sequence number", oninput: () => moveTo(slider.valueAsNumber) });
  const [position, toLive] = [h("output"), h("button", { onclick: () => moveTo(last) }, "Go live")];

  function moveTo(row) {
    at = row < last ? row : null;
    history.replaceState(null, "", `#/${address(["chats", id, tab, ...rest], { ...query, at })}`);
    drawTabs();
    refresh();
  }

  function drawTabs() {
    const one = (name) => link(name[0].toUpperCase() + name.slice(1), ["chats", id, name], { at, rows: query.rows });
    fill(tabs, Object.keys(TABS).map((name) => Object.assign(one(name), { ariaCurrent: name === tab ? "page" : null })));
  }

  async function draw() {
    const until = at ?? last;
    const after = Math.max(until - rows, 0);
    const wasAtEnd = view.staysAtEnd && at === null && innerHeight + scrollY > document.body.scrollHeight - 80;
    await view.show({ after, at: until });
    const more = (text, count) => link(text, ["chats", id, tab], { at, rows: count });
    const isCut = view.isWindowed && after >= about.firstSequenceNumber;
    fill(earlier, isCut && note(`From row ${number(after + 1)}; what began before is cut. `, more("Show more", rows * 5), " · ", more("Show all", 1e15)));
    if (wasAtEnd) requestAnimationFrame(() => scrollTo(0, document.body.scrollHeight));
  }

  let [isDrawing, isStale] = [false, false];
  async function refresh() {
    Object.assign(slider, { max: last, value: at ?? last });
    fill(position, `Row ${number(at ?? last)} of ${number(last)}`);
    toLive.hidden = at === null;
    isStale = true;
    if (isDrawing) return;
    for (isDrawing = true; isStale; isDrawing = false) {
      [isStale, isDrawing] = [false, true];
      const started = performance.now();
      await draw().then(() => fill(problem), (error) => fill(problem, failure(error, refresh)));
      await pause(Math.max(80, 2 * (performance.now() - started)));
    }
  }

  let statusTimer;
  const showStatus = (found) => fill(status, found.status && badge(found.status));
  function onRow(row) {
    last = row;
    refresh();
    statusTimer ??= pause(1500).then(() => ((statusTimer = null), get(["chats", id]))).then(showStatus, () => {});
  }
  function onState(name) {
    fill(connection, badge(name, name === "live" ? "live" : "reconnecting: check that the server runs"));
    if (name === "live" && problem.firstChild) refresh();
  }

  showStatus(about);
  drawTabs();
  fill(view.element, note("Loading…"));
  refresh();
  follow(id, last, onRow, onState);
  const heading = h("div.heading", null, h("h1", null, id), status, verification(id, last), connection);
  return [h("div.frame", null, heading, tabs, !view.ignoresPosition && h("div.slider", null, slider, position, toLive)), problem, earlier, view.element];
}

function verification(id, rows) {
  const element = h("span");
  async function verify() {
    const { damage, anchoredThrough, rows, tombstone } = await get(["chats", id, "verification"]);
    if (damage) return badge("damaged", `${damage.kind}: ${damage.message}`);
    const anchored = anchoredThrough ? `signed through row ${number(anchoredThrough)}` : "not signed yet";
    return [
      h("button.bare", { onclick: start, title: "Verify again" }, badge("verified", `${number(rows)} verified, ${anchored}`)),
      tombstone && badge(tombstone.reason, `${tombstone.rows} ${tombstone.reason} by ${tombstone.by}`),
    ];
  }
  const start = () => loading(element, verify, badge("verifying…"));
  return rows <= VERIFY_AT_ONCE_ROWS ? start() : fill(element, h("button", { onclick: start }, "Verify the chain"));
}
