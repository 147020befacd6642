// Calls to the server. Leaving a view aborts those that it began.

import { address } from "./address.js";

// The server sends a line at least every 15 seconds.
const STREAM_SILENCE_MS = 25_000;

let view = new AbortController();
let serverAheadMs = 0;

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => sessionStorage.setItem("key", value),
  forget: () => sessionStorage.removeItem("key"),
  /** The key's `tenant_id` and `scopes`, once the server has told them. */
  grant: null,
};

export const mayWrite = () => key.grant?.scopes.includes("write");
/** The time by the server's clock, to within a few seconds. The browser's own may be wrong. */
export const serverNow = () => Date.now() + serverAheadMs;
export const viewSignal = () => view.signal;

export function leaveView() {
  view.abort();
  view = new AbortController();
}

/** Resolves after a time, but never once the view has been left. */
export function pause(ms, signal = view.signal) {
  return new Promise((resolve) => setTimeout(() => signal.aborted || resolve(), ms));
}

async function request(parts, query, { signal = view.signal, ...options } = {}) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(key.get())}`, "Content-Type": "application/json" };
  const response = await fetch(`../v1/${address(parts, query)}`, { headers, signal, ...options }).catch((error) => {
    throw signal.aborted ? error : new Error("The server does not answer. “turnlog status” shows whether it runs.");
  });
  serverAheadMs = Date.parse(response.headers.get("Date")) - Date.now();
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `status ${response.status}` }));
  if (response.status === 401) dispatchEvent(new CustomEvent("refused", { detail: message }));
  throw Object.assign(new Error(`The server says: ${message}.`), { status: response.status });
}

// Dollars keep their own digits, since a float would lose some. So do integers that are too large for one.
function exactly(name, value, context) {
  if (typeof value !== "number" || !context) return value;
  return name === "costUsd" || Math.abs(value) > Number.MAX_SAFE_INTEGER ? JSON.rawJSON(context.source) : value;
}

/** Parses JSON that is to be sent on, so that each number goes out as it was typed. */
export const asTyped = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context ? JSON.rawJSON(context.source) : value,
  );

export const get = async (parts, query, options) =>
  JSON.parse(await (await request(parts, query, options)).text(), exactly);
export const post = async (parts, body) =>
  (await request(parts, {}, { method: "POST", body: JSON.stringify(body) })).json();

/** Reports each new sequence number of a chat, and comes back after a break. EventSource could not send the key. */
export async function follow(chatId, after, onRow) {
  const left = view.signal;
  while (!left.aborted) {
    const silence = new AbortController();
    const giveUpLater = () => setTimeout(() => silence.abort(), STREAM_SILENCE_MS);
    let timer = giveUpLater();
    try {
      const response = await request(
        ["chats", chatId, "stream"],
        { after },
        { signal: AbortSignal.any([left, silence.signal]) },
      );
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
        clearTimeout(timer);
        timer = giveUpLater();
        const lines = (rest + piece.value).split("\n");
        rest = lines.pop();
        const id = lines.findLast((line) => line.startsWith("id: "));
        if (id) onRow((after = Number(id.slice("id: ".length))));
      }
    } catch {
      // Whatever the cause, the way on is to connect again.
    }
    await pause(1000, left);
  }
}

/** Saves an answer as a file. It is never shown, so that no artifact runs as a page. */
export async function download(parts, query, name) {
  const blob = new Blob([await (await request(parts, query)).blob()], { type: "application/octet-stream" });
  const url = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
