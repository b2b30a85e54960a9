// All of the page's state. The views draw it, and a request is made from it, so what is shown is what the model gets.
// The browser stores it as records. A tab writes only those that it has changed, and tells the other tabs of them.

export const state = {
  view: "chat",
  settings: { chat: "", parse: "", chosen: {}, detail: "auto", prune: "0", thinking: "" }, // each view's model, and the user's choice of it
  draft: { text: "", files: [] }, // a file is {id, name, blob, count, pictures}
  turns: [], // each is {id, text, files, answer: {content, reasoning, status, error, report, kept}}; ids are rising numbers
  document: null, // {id, name, count, pages}

  key: sessionStorage.getItem("key") ?? "",
  needsKey: false,
  models: null,
  notices: [], // each is {topic, text, retry, file, needsKey}
  opening: 0, // how many files are being read
  sendsWhenRead: false,
  running: { chat: null, parse: [] }, // AbortControllers, each with the `id` of its turn or document
};

const OF_ONE_TAB = ["view", "settings"], NAMED = [...OF_ONE_TAB, "draft", "document"], SAVE_MS = 400;
const UNSAVED = "This browser stores nothing more for the page, so a reload will lose the chat.";
const tabs = new BroadcastChannel("ovgenai"), stored = new Map(); // the signature of each record
let draw = () => {}, isDrawing = false, saving = 0, database = null;

const done = (request) => new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));
const signature = (record) => JSON.stringify(record, (key, value) => (["picture", "pictures", "boxes"].includes(key) ? undefined : value));

// `changes` pairs keys with their records. A key without one is erased.
function write(changes) {
  if (!changes.length) return;
  tabs.postMessage(changes);
  if (!database) return;
  const transaction = database.transaction("state", "readwrite"), store = transaction.objectStore("state");
  for (const [key, record] of changes) record === undefined ? store.delete(key) : store.put(record, key);
  transaction.onabort = () => (forget("storage"), notify("storage", UNSAVED), draw());
  transaction.commit();
}

function remember(key, record) {
  record === undefined ? stored.delete(key) : stored.set(key, signature(record));
}

function save() {
  saving = clearTimeout(saving);
  const records = new Map([...NAMED.map((name) => [name, state[name]]), ...state.turns.map((turn) => [turn.id, turn])]);
  const keys = [...new Set([...stored.keys(), ...records.keys()])];
  const changes = keys.map((key) => [key, records.get(key)]).filter(([key, record]) => signature(record) !== stored.get(key));
  for (const change of changes) remember(...change);
  write(changes);
}

function adopt(key, record) {
  remember(key, record);
  if (key === "draft") Object.assign(state.draft, record);
  else if (NAMED.includes(key)) state[key] = record;
  else if (!record) state.turns = state.turns.filter((turn) => turn.id !== key);
  else {
    const known = state.turns.find((turn) => turn.id === key);
    if (known) known.answer = record.answer;
    else state.turns = [...state.turns, record].sort((one, other) => one.id - other.id);
  }
}

// What another tab has erased or replaced is stopped here. It may have been written again meanwhile, so that is undone.
function hear({ data: changes }) {
  for (const [key, record] of changes.filter(([key]) => !OF_ONE_TAB.includes(key))) {
    const writers = key === "document" ? state.running.parse.filter(({ id }) => id === state.document?.id) : [state.running.chat].filter((own) => own?.id === key);
    adopt(key, record);
    for (const writer of writers.filter(({ id, signal }) => id !== record?.id && !signal.aborted)) writer.abort(), write([[key, record]]);
  }
  draw();
}

// Earlier versions stored one record, with each file as a data URL.
function split({ settings, draft, turns, ...others }) {
  const asBlob = (url) => new Blob([Uint8Array.from(atob(url.split(",")[1] ?? ""), (letter) => letter.charCodeAt(0))]);
  const withBlobs = (owner) => ({ ...owner, files: owner.files.map(({ url, ...file }) => ({ ...file, id: Math.random(), blob: asBlob(url) })) });
  Object.assign(state, others, { settings: { ...settings, chosen: {} }, draft: withBlobs(draft) });
  state.turns = turns.map((turn, id) => ({ ...withBlobs(turn), id }));
  remember("state", null);
}

// Call it after any change. While text comes or is typed, `isPassing` lets storing wait a moment.
export function changed({ isPassing = false } = {}) {
  if (!isPassing) return draw(), save();
  saving ||= setTimeout(save, SAVE_MS);
  if (!isDrawing) requestAnimationFrame(() => ((isDrawing = false), draw()));
  isDrawing = true;
}

export function notify(topic, text, more = {}) {
  state.notices.push({ topic, text, ...more });
}

// One notice asks for the key. A file that lacked it waits, and is tried again once the key is right.
export function complain(topic, error, retry, file) {
  if (error.status === 401) {
    forget("key");
    notify("key", state.key ? "The API key is wrong. Correct it above." : "This server needs an API key. Enter it above.");
    return file && notify(topic, `${file.name} waits for the API key.`, { retry, file, needsKey: true });
  }
  const subject = file && !error.message.includes(file.name) ? `${file.name}: ` : "";
  notify(topic, subject + error.message, { retry: ![400, 413].includes(error.status) && retry, file });
}

export function dismiss(notice) {
  state.notices = state.notices.filter((each) => each !== notice);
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
    const store = database.transaction("state").objectStore("state");
    const [keys, records] = await Promise.all([done(store.getAllKeys()), done(store.getAll())]);
    keys.forEach((key, index) => (key === "state" ? split(records[index]) : adopt(key, records[index])));
  } catch {
    notify("storage", UNSAVED);
  }
  draw = drawAll;
  tabs.onmessage = hear;
  addEventListener("pagehide", () => saving && save());
}
