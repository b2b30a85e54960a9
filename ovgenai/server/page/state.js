// All of the page's state. The views draw it, and a request is made from it, so what is shown is what the model gets.

export const state = {
  view: "chat",
  settings: { chat: "", parse: "", detail: "auto", prune: "0", thinking: "" }, // the first two are each view's model
  draft: { text: "", files: [] }, // a file is {name, url, count, pictures}
  turns: [], // each is {text, files, answer: {content, reasoning, status, error, report, kept}}
  document: null, // {name, count, pages}

  key: sessionStorage.getItem("key") ?? "",
  needsKey: false,
  models: null,
  notices: [], // each is {topic, text, retry}
  opening: 0, // how many files are being read
  running: { chat: null, parse: null }, // each an AbortController
};

const STORED = ["view", "settings", "draft", "turns", "document"], SAVE_MS = 400;
let draw = () => {}, isDrawing = false, saving = 0, database = null;

const done = (request) => new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));

function save() {
  saving = clearTimeout(saving);
  const transaction = database?.transaction("state", "readwrite");
  transaction?.objectStore("state").put(Object.fromEntries(STORED.map((name) => [name, state[name]])), "state");
  transaction?.commit();
}

// Call it after any change. While text comes or is typed, `isPassing` lets storing wait a moment.
export function changed({ isPassing = false } = {}) {
  if (!isPassing) return draw(), save();
  saving ||= setTimeout(save, SAVE_MS);
  if (!isDrawing) requestAnimationFrame(() => ((isDrawing = false), draw()));
  isDrawing = true;
}

export function notify(topic, text, retry) {
  state.notices.push({ topic, text, retry });
}

// One notice stands for all that fails for want of the key, and goes once that is right.
export function complain(topic, error, retry, file) {
  if (error.status === 401) {
    forget("key");
    return notify("key", state.key ? "The API key is wrong. Correct it above." : "This server needs an API key. Enter it above.");
  }
  const subject = file && !error.message.includes(file.name) ? `${file.name}: ` : "";
  notify(topic, subject + error.message, file && [400, 413].includes(error.status) ? null : retry);
}

export function forget(...topics) {
  state.notices = state.notices.filter((notice) => !topics.includes(notice.topic));
}

// IndexedDB, because pictures outgrow localStorage.
export async function restore(drawAll) {
  try {
    const opening = indexedDB.open("ovgenai");
    opening.onupgradeneeded = () => opening.result.createObjectStore("state");
    database = await done(opening);
    Object.assign(state, await done(database.transaction("state").objectStore("state").get("state")));
  } catch {
    notify("storage", "This browser stores nothing for the page, so a reload will erase the chat.");
  }
  draw = drawAll;
  addEventListener("pagehide", () => saving && save());
}
