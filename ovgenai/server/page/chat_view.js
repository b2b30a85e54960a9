// Draws the chat.
import { askAgain, detach, lacksFile } from "./chat.js";
import { $, button, element, list } from "./dom.js";
import { markdown } from "./markdown.js";
import { current, sees, waitingText } from "./models.js";
import { state } from "./state.js";

const OVERLAY_SIDE = 900;
const ENDINGS = { stopped: "Stopped. This answer is incomplete.", cut: "Cut off at the limit of tokens.", elsewhere: "Another tab is getting this answer, or was closed before its end." };

function figure({ name, count, pictures }, ...controls) {
  const images = pictures.map((src, index) => element("img", { src, alt: count > 1 ? `${name}, page ${index + 1}` : name }));
  return element("figure", {}, images, element("figcaption", {}, name, count > 1 && `, ${count} pages`, controls));
}

function overlay({ name, picture, size: [width, height], boxes }) {
  const scale = Math.min(1, OVERLAY_SIDE / Math.max(width, height)), ariaLabel = `${name}, dark where pruning dropped it`;
  const canvas = element("canvas", { role: "img", ariaLabel, width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const image = element("img", { src: picture }), pen = canvas.getContext("2d");
  image.onload = () => {
    pen.scale(scale, scale);
    pen.drawImage(image, 0, 0, width, height);
    pen.fillStyle = "#000c";
    pen.fillRect(0, 0, width, height);
    for (const [left, top, right, bottom] of boxes) pen.rect(left, top, right - left, bottom - top);
    pen.clip();
    pen.drawImage(image, 0, 0, width, height);
  };
  return canvas;
}

function report({ usage, timing }) {
  const speed = timing.tpot_ms ? `${(1000 / timing.tpot_ms).toFixed(1)} tokens/s · ` : "";
  const { image_tokens: visual, cached_tokens: cached } = usage.prompt_tokens_details;
  const prompt = `${usage.prompt_tokens} prompt tokens (${visual} visual, ${cached} cached)`;
  return element("small", {}, `First token ${(timing.ttft_ms / 1000).toFixed(2)} s · ${speed}${prompt}`);
}

function drawTurn({ text, files }) {
  const thinking = element("details", {}, element("summary", {}, "Thinking"), element("p", { className: "typed" }));
  const asked = element("div", { className: "turn user" }, files.map((file) => figure(file)), element("p", { className: "typed" }, text));
  return element("div", {}, asked, element("div", { className: "turn assistant" }, thinking, element("div")));
}

function drawAnswer(shown, { id, answer }, isLast) {
  const { content, reasoning, error, kept, report: figures } = answer;
  const status = answer.status === "running" && state.running.chat?.id !== id ? "elsewhere" : answer.status;
  const waiting = status !== "running" ? "" : reasoning ? "Thinking…" : waitingText("chat");
  const version = [content.length, reasoning.length, status, isLast, waiting].join(), [thinking, body] = shown.lastChild.children;
  if (shown.dataset.version === version) return;
  shown.dataset.version = version;
  thinking.hidden = !reasoning;
  thinking.lastChild.textContent = reasoning;
  const ending = error?.message ?? ENDINGS[status], retry = isLast && status !== "cut" && button("Retry", askAgain);
  const parts = [
    content.trim() ? markdown(content.trim()) : waiting,
    ending && element("p", { className: error ? "error" : "warning" }, ending, retry),
    kept && element("figure", {}, kept.map(overlay), element("figcaption", {}, "What the model got after pruning")),
    figures && report(figures),
  ];
  body.replaceWith(element("div", {}, parts));
}

export function drawChat() {
  const { turns, draft, running, opening, sendsWhenRead } = state, model = current("chat");
  $("hint").textContent = `Ask anything.${model && !sees(model) ? "" : " Drop or paste a picture or a PDF to ask about it."}`;
  $("hint").hidden = turns.length > 0;
  list($("chat"), turns, drawTurn).forEach((shown, index) => drawAnswer(shown, turns[index], index === turns.length - 1));
  list($("waiting"), draft.files, (file) => figure(file, button("×", () => detach(file), { ariaLabel: `Remove ${file.name}` })));
  if ($("text").value !== draft.text) $("text").value = draft.text;
  $("send").textContent = running.chat ? "Stop" : sendsWhenRead ? "Sending…" : opening ? "Reading…" : "Send";
  $("send").disabled = !running.chat && lacksFile();
}
