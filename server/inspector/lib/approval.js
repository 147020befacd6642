// An approval, with its whole request and the means to answer it.

import { asTyped, mayWrite, post, serverNow } from "./api.js";
import { h } from "./dom.js";
import { preview, time } from "./text.js";
import { acting, badge, details, fields, meta, note, pairs } from "./widgets.js";

// The recorder adds these to a request so that it can resume the run. They say nothing to whoever decides.
const RECORDERS_FIELDS = ["interruptId", "operationId", "callKey", "callId", "sessionId", "branch", "during", "idleMs"];

const isObject = (value) => value?.constructor === Object;
const hasTimedOut = (request) => request?.operationId !== undefined && Date.parse(request.timeoutAt) < serverNow();

/** Shows an interrupt's state. `origin` is put beside its title. */
export function approval(chatId, state, { origin, canAnswer = true }) {
  const { request, status, decision, resolvedBy, resolution } = state;
  const { action, details: given, ...others } = request ?? {};
  const own = Object.entries(others).filter(([name]) => !RECORDERS_FIELDS.includes(name));
  const asked = [...(isObject(given) ? Object.entries(given) : [["details", given]]), ...own].filter(
    ([, value]) => value !== null && value !== undefined,
  );
  return [
    h(
      "div.line",
      null,
      h("strong", null, preview(action ?? state.interruptId)),
      badge(decision ?? status),
      resolvedBy && meta(`by ${resolvedBy}`),
      origin,
      meta(time(state.startedAt)),
    ),
    pairs(asked),
    details(meta("As it was recorded"), () => fields({ Request: request, Answer: resolution })),
    fields({ "Edited to": resolution?.edit }),
    status === "pending" && canAnswer && answering(chatId, state),
  ];
}

function answering(chatId, state) {
  if (hasTimedOut(state.request))
    return note("It is too late to answer this. It ends as a time-out when its run goes on.");
  return mayWrite() ? answerForm(chatId, state) : note("A key with the scope “write” can answer this.");
}

function answerForm(chatId, { interruptId, request }) {
  const asked = JSON.stringify(request?.details ?? {}, null, 2);
  function onsubmit(event) {
    event.preventDefault();
    const { target: form, submitter } = event;
    acting(form, async () => {
      const typed = form.elements.edit?.value ?? asked;
      if (submitter.value === "approve" && typed !== asked)
        throw new Error("This would approve the request without your edit. Send the edit, or undo it.");
      const edit = submitter.value === "edit" ? asTyped(typed) : undefined;
      await post(["chats", chatId, "interrupts", interruptId], { decision: submitter.value, edit });
      for (const button of form.querySelectorAll("button")) button.disabled = true;
      return badge(submitter.value, `answered: ${submitter.value}`);
    });
  }
  const editor = () => [
    h("textarea", { name: "edit", ariaLabel: "The edit, as JSON", rows: 5, value: asked }),
    h("button", { value: "edit" }, "Send the edit"),
  ];
  return h(
    "form.answer",
    { onsubmit, key: interruptId, isFixed: true },
    h("button.primary", { value: "approve" }, "Approve"),
    h("button", { value: "deny" }, "Deny"),
    h("output"),
    details("Edit", editor),
  );
}
