// Calls to the server. Leaving a view aborts those that it began.

import { address } from "./dom.js";

let view = new AbortController();

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => sessionStorage.setItem("key", value),
  forget: () => sessionStorage.removeItem("key"),
};

export function leaveView() {
  view.abort();
  view = new AbortController();
}

export function pause(ms, signal = view.signal) {
  return new Promise((resolve) => setTimeout(() => signal.aborted || resolve(), ms));
}

export async function request(parts, query, signal = view.signal) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(key.get())}` };
  const response = await fetch(`../v1/${address(parts, query)}`, { headers, signal }).catch((error) => {
    throw signal.aborted ? error : new Error("The server does not answer. `turnlog status` shows whether it runs.");
  });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `status ${response.status}` }));
  if (response.status === 401 || response.status === 403) dispatchEvent(new CustomEvent("refused", { detail: message }));
  throw Object.assign(new Error(`The server says: ${message}.`), { status: response.status });
}

export const get = async (parts, query) => (await request(parts, query)).json();

// Reports each new sequence number, and comes back after a break. EventSource could not send the key.
export async function follow(chatId, after, onRow, onState) {
  const { signal } = view;
  while (!signal.aborted) {
    try {
      const response = await request(["chats", chatId, "stream"], { after }, signal);
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      onState("live");
      let rest = "";
      for (let piece; !(piece = await reader.read()).done; ) {
        const lines = (rest + piece.value).split("\n");
        rest = lines.pop();
        const id = lines.findLast((line) => line.startsWith("id: "));
        if (id) onRow((after = Number(id.slice(4))));
      }
    } catch {
      // Whatever the cause, the way on is to connect again.
    }
    onState("reconnecting");
    await pause(1000, signal);
  }
}

// Saved as a file and never shown, so that no artifact runs as a page.
export async function download(parts, name) {
  const blob = new Blob([await (await request(parts)).blob()], { type: "application/octet-stream" });
  const url = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
