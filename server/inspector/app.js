// The frame: signing in, and choosing the view from the address.

import { key, leaveView } from "./api.js";
import { chat } from "./chat.js";
import { fill, h, link, loading, note } from "./dom.js";
import { approvals, chats, costs } from "./tenant.js";

const VIEWS = { chats, approvals, costs };
const [header, main] = [document.querySelector("header"), document.querySelector("main")];

function signIn(problem) {
  leaveView();
  key.forget();
  function onsubmit(event) {
    event.preventDefault();
    key.set(event.target.elements.key.value.trim());
    show();
  }
  fill(header, h("strong", null, "turnlog"));
  fill(
    main,
    h("h1", null, "Sign in"),
    problem && h("p.note.failure", { role: "alert" }, `That key does not work here: ${problem}.`),
    note("Paste a key that may read. ", h("code", null, "turnlog keys create"), " makes one. This tab alone keeps it."),
    h("form.filters", { onsubmit }, h("input", { name: "key", type: "password", ariaLabel: "API key", required: true }), h("button", null, "Sign in")),
  );
  main.querySelector("input").focus();
}

function readAddress() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const query = new URLSearchParams(search);
  if (query.has("key")) {
    key.set(query.get("key"));
    query.delete("key");
    history.replaceState(null, "", `#/${path}${query.size ? `?${query}` : ""}`);
  }
  return [(path || "chats").split("/"), Object.fromEntries(query)];
}

function show() {
  const [[name, ...rest], query] = readAddress();
  if (!key.get()) return signIn();
  leaveView();
  const tab = (view) => Object.assign(link(view[0].toUpperCase() + view.slice(1), [view]), { ariaCurrent: view === name ? "page" : null });
  fill(header, h("strong", null, "turnlog"), h("nav", null, Object.keys(VIEWS).map(tab)), h("button", { onclick: () => signIn() }, "Sign out"));
  async function load() {
    const parts = rest.map(decodeURIComponent);
    document.title = `${parts[0] ?? name} · turnlog`;
    if (name === "chats" && parts[0]) return chat(parts, query);
    return Object.hasOwn(VIEWS, name) ? VIEWS[name](query) : note("There is no such page. ", link("Go to the chats.", ["chats"]));
  }
  fill(main, loading(h("div"), load)).focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
addEventListener("refused", (event) => signIn(event.detail));
show();
