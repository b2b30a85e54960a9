// Joins the controls to the state, and draws what both views share.
import * as api from "./api.js";
import * as chat from "./chat.js";
import { drawChat } from "./chat_view.js";
import { $, button, element, list } from "./dom.js";
import { download, drawParse, parse } from "./parse.js";
import { changed, complain, forget, restore, state } from "./state.js";

const NEAR_END = 24, LOADING_MS = 1500, SETTINGS = ["detail", "prune", "thinking"];
const VIEWS = { chat: "chat", file: "chat", parse: "parse" }; // of the notices that belong to one
const NO_MODEL = {
  chat: "This server has no model that chats. Serve one, such as HuggingFaceTB/SmolVLM-256M-Instruct.",
  parse: "This server has no model that reads documents. Serve one, such as ibm-granite/granite-docling-258M.",
};
const suited = (view) => state.models?.filter((model) => model[view]) ?? [];

async function listModels() {
  try {
    const { data } = await api.json("models");
    state.models = data;
    for (const view of ["chat", "parse"]) {
      const names = suited(view).sort((one, other) => one.parse - other.parse).map((model) => model.id);
      if (!names.includes(state.settings[view])) state.settings[view] = names[0] ?? "";
    }
    if (data.some((model) => !model.task)) setTimeout(listModels, LOADING_MS);
    forget("models", "key");
  } catch (error) {
    forget("models", "key");
    complain("models", error, listModels);
  }
  changed();
}

function drawNotice({ topic, text, retry }, index) {
  const again = () => (state.notices.splice(index, 1), changed(), retry());
  const hidden = (VIEWS[topic] ?? state.view) !== state.view;
  return element("p", { className: "error", hidden }, text, retry && button("Retry", again));
}

let follows = true; // whether the reader is at the end of the chat, and so wants to stay there

function follow() {
  if (follows) $("scroller").scrollTop = $("scroller").scrollHeight;
}

function draw() {
  const { view, settings, models } = state, scroller = $("scroller"), own = suited(view);
  follows = view === "chat" && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
  document.body.className = view;
  for (const each of ["chat", "parse"]) $(`to-${each}`).ariaPressed = each === view;
  list($("model"), own, (model) => new Option(model.id));
  Object.assign($("model"), { value: settings[view], disabled: !own.length });
  for (const name of SETTINGS) $(name).value = settings[name];
  $("lock").hidden = !state.needsKey && !state.key;
  const lack = models?.some((model) => !model.task) ? "The model is still loading." : NO_MODEL[view];
  const why = models && !own.length ? [element("p", { className: "warning" }, lack)] : [];
  $("notices").replaceChildren(...why, ...state.notices.map(drawNotice));
  drawChat();
  drawParse();
  follow();
}

function take(files) {
  if (files.length) (state.view === "chat" ? chat.attach : parse)([...files]);
}

function send() {
  chat.send();
  follows = true;
  follow();
}

// The second click of a double click would stop what the first has started.
const once = (act) => (event) => (event.preventDefault(), event.detail > 1 || act());
const set = (change) => (event) => (change(event.target.value), changed());

await restore(draw);
chat.settle();
for (const view of ["chat", "parse"]) $(`to-${view}`).onclick = set(() => (state.view = view));
for (const name of SETTINGS) $(name).onchange = set((value) => (state.settings[name] = value));
$("model").onchange = set((value) => (state.settings[state.view] = value));
$("key").value = state.key;
$("key").onchange = () => (sessionStorage.setItem("key", (state.key = $("key").value.trim())), listModels());
$("text").oninput = () => ((state.draft.text = $("text").value), changed({ isPassing: true }));
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) event.preventDefault(), send();
};
$("send").onclick = once(() => (state.running.chat ? state.running.chat.abort() : send()));
$("choose").onclick = once(() => (state.running.parse ? state.running.parse.abort() : $("file").click()));
$("attach").onclick = () => $("file").click();
$("clear").onclick = chat.clear;
$("download").onclick = download;
$("file").onchange = () => (take($("file").files), ($("file").value = ""));
document.addEventListener("load", follow, true); // a picture has its height only then
document.onpaste = (event) => take(event.clipboardData.files);
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dropping"));
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => (event.preventDefault(), document.ondragleave(), take(event.dataTransfer.files));
state.draft.text ||= $("text").value;
changed();
await listModels();
