// The server's models, and which of them each view uses.
import * as api from "./api.js";
import { changed, complain, dismiss, forget, state } from "./state.js";

const AGAIN_MS = 2000;
const NO_MODEL = {
  chat: "This server has no model that chats. Serve one, such as HuggingFaceTB/SmolVLM-256M-Instruct.",
  parse: "This server has no model that reads documents. Serve one, such as ibm-granite/granite-docling-258M.",
};
let again = 0;

export const suited = (view) => state.models?.filter((model) => model[view]) ?? [];
export const current = (view) => suited(view).find((model) => model.id === state.settings[view]);
export const sees = (model) => model.input_modalities.includes("image");
const hasPictures = () => [state.draft, ...state.turns].some(({ files }) => files.length);
const isStarting = () => state.models.some((model) => !model.task);

// The user's choice holds, and so does a conversation's model while it can go on. Else one that takes pictures comes
// first, and one that only reads documents last.
export function pickModels() {
  const { settings, turns } = state, needsEyes = hasPictures();
  const rank = (model) => 4 * (needsEyes && !sees(model)) + 2 * model.parse + !sees(model);
  for (const view of state.models ? ["chat", "parse"] : []) {
    const ranked = suited(view).sort((one, other) => rank(one) - rank(other)), used = current(view);
    const goesOn = used && (view === "parse" || (turns.length && (sees(used) || !needsEyes)));
    settings[view] = (ranked.find((model) => model.id === settings.chosen[view]) ?? (goesOn ? used : ranked[0]))?.id ?? "";
  }
}

export function whatLacks(view) {
  const model = current(view);
  if (!model) return state.models && (isStarting() ? "The model is still loading." : NO_MODEL[view]);
  return view === "chat" && hasPictures() && !sees(model) && `${model.id} takes no pictures or PDFs. Choose a model that does.`;
}

export function waitingText(view) {
  const model = current(view);
  return model?.loaded === false ? `Loading ${model.id}…` : "Working…";
}

// It is called whenever the list is about to matter, and by itself while there is nothing to use.
export async function listModels(signal) {
  let isSettled = false;
  try {
    const { data } = await api.json("models", undefined, signal);
    if (JSON.stringify(data) !== JSON.stringify(state.models)) state.models = data;
    isSettled = !isStarting() && suited(state.view).length;
    forget("models", "key");
    for (const notice of state.notices.filter((each) => each.needsKey)) dismiss(notice), notice.retry();
  } catch (error) {
    if (signal?.aborted) return;
    isSettled = error.status === 401;
    forget("models", "key");
    complain("models", error, listModels);
  }
  clearTimeout(again);
  if (!isSettled && !document.hidden) again = setTimeout(listModels, AGAIN_MS);
  changed();
}
