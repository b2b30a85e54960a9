// The view that turns a document into Markdown, page by page.
import * as api from "./api.js";
import { $, element, list } from "./dom.js";
import { markdown } from "./markdown.js";
import { listModels, waitingText } from "./models.js";
import { changed, complain, forget, notify, state } from "./state.js";

export function stopParsing(runs = state.running.parse) {
  for (const run of runs) run.abort();
}

export function clearDocument() {
  stopParsing();
  state.document = null;
  forget("parse");
  changed();
}

// What is being parsed goes on until the server has accepted the new file.
export async function parse([file, ...others]) {
  const { name } = file, parsed = { id: Math.random(), name, count: 0, pages: [] }, earlier = state.running.parse;
  const own = Object.assign(new AbortController(), { id: parsed.id });
  state.running.parse = [...earlier, own];
  forget("parse");
  if (others.length) notify("parse", `Only ${file.name} is parsed. For many files, use the command ovgenai parse.`);
  changed();
  try {
    await listModels(own.signal);
    const response = await api.post("parse", [file], ([url]) => ({ model: state.settings.parse, name, file: url, parts: true }), own.signal);
    for await (const event of api.events(response)) {
      if (own.signal.aborted) break;
      if (event.count) stopParsing(earlier), (state.document = Object.assign(parsed, event));
      else parsed.pages.push(event);
      changed({ isPassing: true });
    }
  } catch (error) {
    if (!own.signal.aborted) complain("parse", error, () => parse([file]), file);
  }
  state.running.parse = state.running.parse.filter((run) => run !== own);
  changed();
}

export function download() {
  const { name, count, pages } = state.document;
  const missing = pages.length < count ? [`[Only ${pages.length} of ${count} pages were parsed.]\n`] : [];
  const texts = pages.map((page) => page.markdown || page.warnings.map((warning) => `[${warning}]\n`).join(""));
  const href = URL.createObjectURL(new Blob([[...texts, ...missing].join("\n")], { type: "text/markdown" }));
  element("a", { href, download: `${name.replace(/\.\w+$/, "")}.md` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function outline({ box: [left, top, right, bottom] }) {
  const made = element("span", { className: "by-model" });
  for (const [side, share] of Object.entries({ left, top, width: right - left, height: bottom - top })) made.style[side] = `${100 * share}%`;
  return made;
}

function drawPart({ source, markdown: text }, formulas) {
  const drawn = markdown(text.replaceAll("<!-- image -->", "*[figure]*"), formulas);
  return source === "model" ? element("section", { className: "by-model" }, element("small", {}, "Read by the model"), drawn) : drawn;
}

function drawPage({ page, picture, warnings, markdown: text, parts = [{ markdown: text }], blocks = [], formulas = {} }) {
  const outlines = blocks.filter((block) => block.source === "model" && block.box).map(outline);
  const sheet = picture && element("div", { className: "sheet" }, element("img", { src: picture, alt: `Page ${page}` }), outlines);
  const original = element("figure", {}, sheet, element("figcaption", {}, `Page ${page}`));
  const notes = warnings.map((warning) => element("p", { className: "warning" }, warning));
  const result = parts.map((part) => drawPart(part, formulas));
  return element("article", { className: picture ? "page" : "page unseen" }, original, element("div", {}, notes, result));
}

export function drawParse() {
  const { name, count, pages = [] } = state.document ?? {}, isRunning = state.running.parse.length;
  const ending = isRunning ? "…" : pages.length < count ? ". Stopped before the end." : "";
  list($("pages"), pages, drawPage);
  $("parse-hint").hidden = Boolean(name);
  $("forget").disabled = !name;
  $("download").disabled = !pages.length;
  $("choose").textContent = isRunning ? "Stop" : "Choose a file";
  $("progress").textContent = name ? `${name}: ${pages.length} of ${count} pages${ending}` : isRunning ? waitingText("parse") : "";
}
