// Joins the controls to the state, and draws what both views share.
import * as chat from "./chat.js";
import { drawChat } from "./chat_view.js";
import { $, button, element, list } from "./dom.js";
import { listModels, pickModels, suited, whatLacks } from "./models.js";
import { clearDocument, download, drawParse, parse, stopParsing } from "./parse.js";
import { changed, dismiss, restore, state } from "./state.js";

const NEAR_END = 24, SETTINGS = ["detail", "prune", "thinking"];
const VIEWS = { chat: "chat", file: "chat", parse: "parse" }; // of the notices that belong to one

function drawNotice(notice) {
  const { topic, text, retry, needsKey } = notice;
  const close = (next) => () => (dismiss(notice), next?.(), changed());
  const choice = topic === "file" && button("Go on without it", close());
  return element("p", { className: "error" }, text, choice, retry && !needsKey && button("Retry", close(retry)));
}

let follows = true; // whether the reader is at the end of the chat, and so wants to stay there

function follow() {
  if (follows) $("scroller").scrollTop = $("scroller").scrollHeight;
}

function draw() {
  pickModels();
  const { view, settings } = state, scroller = $("scroller"), own = suited(view);
  follows = view === "chat" && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
  document.body.className = view;
  for (const each of ["chat", "parse"]) $(`to-${each}`).ariaPressed = each === view;
  list($("model"), own, (model) => new Option(model.id));
  Object.assign($("model"), { value: settings[view], disabled: !own.length });
  for (const name of SETTINGS) $(name).value = settings[name];
  $("lock").hidden = !state.needsKey && !state.key;
  const lack = whatLacks(view);
  $("lack").replaceChildren(lack ? element("p", { className: "warning" }, lack) : "");
  list($("problems"), state.notices, drawNotice).forEach((shown, index) => (shown.hidden = (VIEWS[state.notices[index].topic] ?? view) !== view));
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
chat.resume();
for (const view of ["chat", "parse"]) $(`to-${view}`).onclick = set(() => ((state.view = view), listModels()));
for (const name of SETTINGS) $(name).onchange = set((value) => (state.settings[name] = value));
$("model").onchange = set((value) => (state.settings.chosen[state.view] = value));
$("key").value = state.key;
$("key").onchange = () => (sessionStorage.setItem("key", (state.key = $("key").value.trim())), listModels());
$("text").oninput = () => ((state.draft.text = $("text").value), changed({ isPassing: true }));
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) event.preventDefault(), send();
};
$("send").onclick = once(() => (state.running.chat ? state.running.chat.abort() : send()));
$("choose").onclick = once(() => (state.running.parse.length ? stopParsing() : $("file").click()));
$("attach").onclick = () => $("file").click();
$("clear").onclick = chat.clear;
$("forget").onclick = clearDocument;
$("download").onclick = download;
$("file").onchange = () => (take($("file").files), ($("file").value = ""));
document.addEventListener("load", follow, true); // a picture has its height only then
window.onfocus = document.onvisibilitychange = $("model").onpointerenter = $("model").onfocus = () => document.hidden || listModels();
document.onpaste = (event) => take(event.clipboardData.files);
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dropping"));
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => (event.preventDefault(), document.ondragleave(), take(event.dataTransfer.files));
state.draft.text ||= $("text").value;
changed();
await listModels();
