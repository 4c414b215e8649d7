// Every change is confirmed in a dialog that names it, since a live page can move under the pointer.

import { may } from "./api.js";
import { h, patch } from "./dom.js";

const MAX_NOTE = 1000;

/** A button for a change. `act` makes it, and is given the operator's note. */
export function change(label, { level, style, disabled, ...question }) {
  const props = { class: style, disabled: disabled || !may(level), title: !may(level) && `Needs an ${level}'s key` };
  return h("button", { ...props, onclick: () => confirm(label, style, question) }, label);
}

function confirm(label, style, { title, detail, hasNote, act }) {
  const note = h("input", { maxlength: MAX_NOTE });
  const refusal = h("p.notice.failed", { role: "alert", hidden: true });
  const submit = h("button", { class: style ?? "primary" }, label);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(note.value || null);
      dialog.close();
    } catch (error) {
      patch(refusal, error.message);
      refusal.hidden = submit.disabled = false;
    }
    dispatchEvent(new Event("changed"));
  }

  const fields = [h("h2", title), detail, hasNote && h("label", "Note, for the record (optional)", note), refusal];
  const dialog = h("dialog.card", h("form", { onsubmit }, fields, h(".buttons", cancel, submit)));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
