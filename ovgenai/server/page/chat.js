// What the user can do in the chat.
import * as api from "./api.js";
import { listModels } from "./models.js";
import { changed, complain, forget, state } from "./state.js";

const DEFAULT_QUESTION = "What is this?";
// The server's remedies for a request that is too large name options of its API. The page has its own.
const TOO_LARGE = /^(The prompt has|These pictures|The request has more|The files together|The body is larger).*?\.(?= |$)/;
const REMEDY = "Shorten the message, attach fewer pages, set Detail to low, or start a new chat.";

// The server makes the previews, so the page takes all that the engine reads, and shows it as the model will see it.
export async function attach(files) {
  const { draft } = state;
  state.notices = state.notices.filter(({ topic, file }) => topic !== "file" || !files.some(({ name }) => name === file.name));
  state.opening += files.length;
  for (const file of files) {
    changed();
    try {
      const { name } = file, blob = await api.copy(file);
      const preview = await (await api.post("preview", [blob], ([url]) => ({ file: url, name }))).json();
      draft.files.push({ id: Math.random(), name, blob, ...preview });
    } catch (error) {
      if (draft === state.draft) complain("file", error, () => attach([file]), file);
    }
    state.opening -= 1;
  }
  if (state.sendsWhenRead) send();
  changed();
}

export function detach(file) {
  state.draft.files = state.draft.files.filter((each) => each !== file);
  changed();
}

export function clear() {
  state.running.chat?.abort();
  Object.assign(state, { turns: [], draft: { text: "", files: [] }, sendsWhenRead: false });
  forget("file", "chat");
  changed();
}

// A question may be about a file that was refused, so it waits until the user has given that up.
export const lacksFile = () => state.notices.some(({ topic }) => topic === "file");

export function send() {
  const { draft, running, opening } = state, text = draft.text.trim() || (draft.files.length ? DEFAULT_QUESTION : "");
  state.sendsWhenRead = opening > 0 && !running.chat;
  if (!text || running.chat || opening || lacksFile()) return changed();
  const files = draft.files.splice(0);
  draft.text = "";
  return ask(text, files);
}

export function askAgain() {
  if (state.running.chat) return;
  const { text, files } = state.turns.pop();
  return ask(text, files);
}

function request(turns, urls) {
  const messages = turns.flatMap(({ text, files, answer }) => [
    { role: "user", content: [...files.map(() => ({ type: "image_url", image_url: { url: urls.shift() } })), { type: "text", text }] },
    { role: "assistant", content: answer.content },
  ]);
  const { chat: model, detail, prune, thinking } = state.settings;
  const options = { model, detail, pruning_ratio: Number(prune), reasoning_effort: thinking || null };
  return { ...options, messages: messages.slice(0, -1), stream: true, stream_options: { include_usage: true } };
}

async function ask(text, files) {
  const id = Math.max(Date.now(), (state.turns.at(-1)?.id ?? 0) + 1) + Math.random();
  const answer = { content: "", reasoning: "", status: "running" }, turn = { id, text, files, answer };
  const { signal } = (state.running.chat = Object.assign(new AbortController(), { id }));
  const turns = [...state.turns, turn], blobs = turns.flatMap((each) => each.files.map(({ blob }) => blob));
  state.turns.push(turn);
  sessionStorage.setItem("asking", id);
  forget("chat");
  changed();
  try {
    await listModels(signal);
    const response = await api.post("chat/completions", blobs, (urls) => request(turns, urls), signal);
    for await (const { choices: [choice], usage, ovgenai } of api.events(response)) {
      answer.content += choice?.delta.content ?? "";
      answer.reasoning += choice?.delta.reasoning_content ?? "";
      answer.isCut ||= choice?.finish_reason === "length";
      if (usage) Object.assign(answer, { report: { usage, timing: ovgenai.timing }, kept: keptOfLatest(ovgenai.kept_regions) });
      changed({ isPassing: true });
    }
    answer.status = answer.isCut ? "cut" : "done";
  } catch (error) {
    const [excess] = error.message.match(TOO_LARGE) ?? [], message = excess ? `${excess} ${REMEDY}` : error.message;
    Object.assign(answer, signal.aborted ? { status: "stopped" } : { status: "failed", error: { message, status: error.status } });
    if (!signal.aborted && !error.status) forget("models"); // both would say that the server is away
  }
  state.running.chat = null;
  settle(id);
  changed();
}

// A reload ends the answer that this tab was getting, and leaves another tab's alone.
export const resume = () => settle(Number(sessionStorage.getItem("asking") ?? NaN));

// A question that got no answer at all goes back into the box, with its files.
function settle(id) {
  const { text, files, answer } = state.turns.find((turn) => turn.id === id) ?? {}, { draft } = state;
  if (answer?.status === "running") answer.status = "stopped";
  if (!["stopped", "failed"].includes(answer?.status) || answer.content.trim() || answer.reasoning) return;
  state.turns = state.turns.filter((turn) => turn.id !== id);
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
