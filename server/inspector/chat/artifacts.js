// The large values that a chat's rows refer to.

import { chatLink } from "../lib/address.js";
import { download, get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { images } from "../lib/messages.js";
import { count, number } from "../lib/text.js";
import { badge, clipped, code, details, downloadButton, loading, meta, note } from "../lib/widgets.js";

/** An artifact that opens to its value. `label` stands before its digest. */
export function artifact(id, reference, label) {
  const digest = /^artifact:\/\/sha256:([0-9a-f]{64})$/.exec(reference)?.[1];
  if (!digest) return h("div", null, code(reference));
  const parts = ["chats", id, "artifacts", digest];
  const name = digest.slice(0, 12);
  const save = () => download(parts, {}, `${name}.json`);
  async function load() {
    const value = await get(parts);
    return [h("p", null, downloadButton("Download", save)), clipped("pre", value), images(value)];
  }
  // An artifact never changes, so it is fetched once.
  return Object.assign(
    details([label, meta(code(name))], () => loading(load)),
    { key: digest, isFixed: true, adopt: null },
  );
}

export function artifacts({ id }) {
  const element = h("div.events");
  function one({ ref, sequenceNumber, path, sizeBytes }) {
    const size = sizeBytes === null ? badge("damaged", "missing") : meta(count(sizeBytes, "byte"));
    return artifact(id, ref, [
      chatLink(`row ${number(sequenceNumber)}`, id, "events", { row: sequenceNumber }),
      h("span.name", null, path.join(".") || "the whole payload"),
      size,
    ]);
  }
  async function show({ at }) {
    const found = (await get(["chats", id, "artifacts"])).artifacts.filter(
      (each) => each.sequenceNumber <= (at ?? Infinity),
    );
    update(
      element,
      found.length
        ? found.map((each) => h("div", { key: `${each.sequenceNumber} ${at}` }, one(each)))
        : note("None. A payload above 256 KiB has its large values here."),
    );
  }
  return { element, show };
}
