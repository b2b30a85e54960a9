// What the user can do in the chat.
import * as api from "./api.js";
import { changed, complain, forget, state } from "./state.js";

const DEFAULT_QUESTION = "What is this?";

// The server makes the previews, so the page takes all that the engine reads, and shows it as the model will see it.
export async function attach(files) {
  const { draft } = state;
  forget("file");
  state.opening += files.length;
  for (const file of files) {
    changed();
    try {
      const url = await api.dataUrl(file);
      draft.files.push({ name: file.name, url, ...(await api.json("preview", { file: url, name: file.name })) });
    } catch (error) {
      complain("file", error, () => attach([file]), file);
    }
    state.opening -= 1;
  }
  changed();
}

export function detach(file) {
  state.draft.files = state.draft.files.filter((each) => each !== file);
  changed();
}

export function clear() {
  state.running.chat?.abort();
  Object.assign(state, { turns: [], draft: { text: "", files: [] } });
  forget("file", "chat");
  changed();
}

export const canSend = () => !state.running.chat && !state.opening;

export function send() {
  const { draft } = state, text = draft.text.trim() || (draft.files.length ? DEFAULT_QUESTION : "");
  if (!text || !canSend()) return;
  const files = draft.files.splice(0);
  draft.text = "";
  return ask(text, files);
}

export function askAgain() {
  if (!canSend()) return;
  const { text, files } = state.turns.pop();
  return ask(text, files);
}

function request() {
  const messages = state.turns.flatMap(({ text, files, answer }) => [
    { role: "user", content: [...files.map(({ url }) => ({ type: "image_url", image_url: { url } })), { type: "text", text }] },
    { role: "assistant", content: answer.content },
  ]);
  const { chat: model, detail, prune, thinking } = state.settings;
  const options = { model, detail, pruning_ratio: Number(prune), reasoning_effort: thinking || null };
  return { ...options, messages: messages.slice(0, -1), stream: true, stream_options: { include_usage: true } };
}

async function ask(text, files) {
  const answer = { content: "", reasoning: "", status: "running" }, turn = { text, files, answer };
  const { signal } = (state.running.chat = new AbortController());
  state.turns.push(turn);
  forget("chat", "file");
  changed();
  try {
    for await (const { choices: [choice], usage, ovgenai } of api.events("chat/completions", request(), signal)) {
      answer.content += choice?.delta.content ?? "";
      answer.reasoning += choice?.delta.reasoning_content ?? "";
      answer.isCut ||= choice?.finish_reason === "length";
      if (usage) Object.assign(answer, { report: { usage, timing: ovgenai.timing }, kept: keptOfLatest(ovgenai.kept_regions) });
      changed({ isPassing: true });
    }
    answer.status = answer.isCut ? "cut" : "done";
  } catch (error) {
    Object.assign(answer, signal.aborted ? { status: "stopped" } : { status: "failed", error: { message: error.message, status: error.status } });
  }
  state.running.chat = null;
  if (state.turns.at(-1) === turn) settle();
  changed();
}

// A question that got no answer at all goes back into the box, with its files.
export function settle() {
  const { text, files, answer } = state.turns.at(-1) ?? {}, { draft } = state;
  if (answer?.status === "running") answer.status = "stopped";
  if (!["stopped", "failed"].includes(answer?.status) || answer.content.trim() || answer.reasoning) return;
  state.turns.pop();
  draft.text = [text, draft.text].filter(Boolean).join("\n");
  draft.files.unshift(...files);
  if (answer.error) complain("chat", answer.error, send);
}

// What pruning kept of the latest pictures. The server lists every page of the conversation, in order.
function keptOfLatest(regions) {
  const files = state.turns.findLast((turn) => turn.files.length)?.files ?? [];
  let start = regions?.length - files.reduce((sum, file) => sum + file.count, 0);
  return regions && files.flatMap(({ name, count, pictures }) => {
    const own = regions.slice(start, (start += count));
    return pictures.map((picture, index) => ({ name, picture, ...own[index] }));
  });
}
