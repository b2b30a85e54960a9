"use strict";
const $ = (id) => document.getElementById(id);
const state = { messages: [], shown: [], waiting: [], running: null };

// Text only ever enters the page through textContent.
function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function complain(error) {
  add(add($("chat"), "div", "", "turn error"), "p", error.message).scrollIntoView();
}

async function call(route, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${$("key").value}` };
  const response = await fetch(`v1/${route}`, { ...options, headers });
  if (response.status === 401) $("lock").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function listModels() {
  const { data } = await (await call("models")).json();
  $("model").replaceChildren(...data.filter((model) => model.chat).map((model) => new Option(model.id)));
}

function draw({ canvas, image }, boxes) {
  const scale = Math.min(1, 900 / Math.max(image.naturalWidth, image.naturalHeight));
  const pen = Object.assign(canvas, { width: image.naturalWidth * scale, height: image.naturalHeight * scale }).getContext("2d");
  const paint = () => pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  paint();
  if (!boxes) return;
  pen.fillStyle = "#000c";
  pen.fillRect(0, 0, canvas.width, canvas.height);
  for (const [left, top, right, bottom] of boxes) pen.rect(left * scale, top * scale, (right - left) * scale, (bottom - top) * scale);
  pen.clip();
  paint();
}

async function attach(files) {
  for (const file of files) {
    const reader = new FileReader(), image = new Image();
    await new Promise((done) => Object.assign(reader, { onloadend: done }).readAsDataURL(file));
    image.src = reader.result;
    await image.decode().catch(() => { throw new Error(`${file.name} is not a picture that this browser can show.`); });
    state.waiting.push({ image, canvas: add($("waiting"), "canvas") });
    draw(state.waiting.at(-1));
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const whole = (rest + piece.value).split("\n\n");
    rest = whole.pop();
    yield* whole.filter((line) => line !== "data: [DONE]").map((line) => JSON.parse(line.slice(6)));
  }
}

function report(turn, { usage, ovgenai: { timing, kept_regions: kept } }) {
  const speed = timing.tpot_ms ? `${(1000 / timing.tpot_ms).toFixed(1)} tokens/s · ` : "";
  const { image_tokens: visual, cached_tokens: cached } = usage.prompt_tokens_details;
  const prompt = `${usage.prompt_tokens} prompt tokens (${visual} visual, ${cached} cached)`;
  add(turn, "small", `First token ${(timing.ttft_ms / 1000).toFixed(2)} s · ${speed}${prompt}`);
  state.shown.forEach((picture, index) => draw(picture, kept?.[index]?.boxes));
}

async function send(text) {
  const { messages, shown } = state, pictures = state.waiting.splice(0), asked = add($("chat"), "div", "", "turn user");
  asked.append(...pictures.map(({ canvas }) => canvas));
  add(asked, "p", text);
  const parts = pictures.map(({ image }) => ({ type: "image_url", image_url: { url: image.src } }));
  const question = { role: "user", content: [...parts, { type: "text", text }] };
  const turn = add($("chat"), "div", "", "turn assistant"), answer = add(turn, "p", "…");
  const settings = { model: $("model").value, detail: $("detail").value, pruning_ratio: Number($("prune").value) };
  const body = JSON.stringify({ ...settings, messages: [...messages, question], stream: true, stream_options: { include_usage: true } });
  let content = "";
  shown.push(...pictures);
  try {
    for await (const event of events(await call("chat/completions", { method: "POST", body, signal: state.running.signal }))) {
      if (event.error) throw new Error(event.error.message);
      answer.textContent = (content += event.choices[0]?.delta.content ?? "").trimStart();
      if (event.usage) report(turn, event);
      turn.scrollIntoView({ block: "end" });
    }
  } catch (error) {
    if (error.name !== "AbortError") complain(error);
    if (!content) return turn.remove(), shown.splice(shown.length - pictures.length);
  }
  messages.push(question, { role: "assistant", content });
}

$("form").onsubmit = async (event) => {
  event.preventDefault();
  if (state.running) return state.running.abort();
  const text = $("text").value.trim() || (state.waiting.length ? $("text").placeholder : "");
  if (!text) return;
  [state.running, $("send").textContent, $("text").value] = [new AbortController(), "Stop", ""];
  await send(text);
  [state.running, $("send").textContent] = [null, "Send"];
};
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!state.running) $("form").requestSubmit();
};
$("clear").onclick = () => {
  state.running?.abort();
  Object.assign(state, { messages: [], shown: [] });
  $("chat").replaceChildren($("hint"));
};
$("attach").onclick = () => $("file").click();
$("file").onchange = () => attach([...$("file").files]).catch(complain).then(() => ($("file").value = ""));
$("key").onchange = () => listModels().catch(complain);
document.onpaste = (event) => attach([...event.clipboardData.files]).catch(complain);
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dropping"));
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => (event.preventDefault(), document.ondragleave(), attach([...event.dataTransfer.files]).catch(complain));
listModels().catch(complain);
