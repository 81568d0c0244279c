// The messages and results, in the order in which they entered the conversation.

import { address, badge, block, h, paged, quiet } from "./dom.js";
import { clock } from "./words.js";

/**
 * @param {import("./fold.js").State} state
 * @param {string} lane
 */
export function transcript(state, lane) {
  if (state.transcript.length === 0) return [quiet("Nothing has entered it yet.")];
  return paged("transcript", state.transcript, ({ seq, at, who, text, call }) =>
    h(
      "li",
      { "data-key": `${seq}`, class: call ? "result" : who === "relane" ? "aside" : "message" },
      h(
        "div",
        { class: "who" },
        call ? h("a", { href: address(lane, call.id) }, call.tool) : h("strong", {}, who),
        h("small", {}, clock(at)),
      ),
      text ? block(`entry ${seq}`, text) : quiet("No text."),
      call && badge(call.status),
    ),
  );
}
