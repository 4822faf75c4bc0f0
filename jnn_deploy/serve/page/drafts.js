// Saving what was filled in or drawn. A draft leaves its form at once, so the form is free for the
// next one and no reply has to clear it. A draft that is not saved goes back to the form or, if
// that is in use, waits on a line of its own.

import { element } from "../../_support/dom.js";
import { complain, messageLine, say } from "./messages.js";

// `lines` holds the messages. `save()` gives false if the user cancelled. `putBack(error)` gives
// false if the form cannot take the draft.
export async function saveDraft(lines, draft) {
  const { name, save, putBack } = draft;
  const line = messageLine();
  lines.append(line);
  say(line, `Saving “${name}”…`);

  function retry() {
    dismissLine(line);
    return saveDraft(lines, draft);
  }

  try {
    const isSaved = await save();
    if (!isSaved) putBack(null);
    dismissLine(line);
  } catch (error) {
    if (putBack(error)) {
      complain(line, error);
      return;
    }
    complain(line, `“${name}” was not saved. ${error.message}`, error.isRefusal ? null : retry);
    line.classList.add("waiting");
    line.append(element("button", { type: "button", onclick: () => dismissLine(line) }, "Dismiss"));
  }
}

// About the form itself, and not about a draft that was sent.
export function complainOfForm(lines, problem) {
  clearFormErrors(lines);
  const line = messageLine();
  lines.append(line);
  complain(line, problem);
}

// The lines of drafts that wait to be sent again stay.
export function clearFormErrors(lines) {
  lines.querySelectorAll(".failed:not(.waiting)").forEach(dismissLine);
}

function dismissLine(line) {
  say(line);
  line.remove();
}
