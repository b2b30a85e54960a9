// The part of Markdown that models write, as elements. Links and pictures stay text, as do all tags but a parsed page's scripts.
import { element, math } from "./dom.js";

const DEEPEST = 12;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/, HEADING = /^(#{1,6})\s+(.*)/, RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/, QUOTE = /^ {0,3}> ?/, DIVIDER = /^(?=.*-)(?=.*\|)[\s:|-]+$/;
const INLINE = /\\([!-/:-@[-`{-~])|&(amp|lt|gt|#124);|`([^`\n]+)`|\*\*(\S[^\n]{0,500}?)\*\*|(?<![\w*])\*([^\s*](?:[^*\n]{0,500}[^\s*])?)\*(?![\w*])|~~(\S[^\n]{0,500}?)~~/;
const ON_A_PAGE = new RegExp(`${INLINE.source}|(\\$\\$[^\\n]+?\\$\\$|\\$[^\\s$][^\\n$]*\\$(?!\\d))|<(sup|sub|del)>(.*?)</\\8>|^\\[([ x])\\] `, "g");
const ENTITIES = { amp: "&", lt: "<", gt: ">", "#124": "|" };

let formulas = null; // a parsed page's MathML by its Markdown, while that page is drawn

function inline(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(formulas ? ON_A_PAGE : new RegExp(INLINE, "g"))) {
    const [whole, escaped, entity, code, strong, emphasised, struck, formula, tag, tagged, tick] = match;
    parts.push(text.slice(end, match.index), escaped, ENTITIES[entity], code && element("code", {}, code));
    for (const [name, content] of [["strong", strong], ["em", emphasised], ["del", struck], [tag, tagged]]) parts.push(content && element(name, {}, inline(content)));
    parts.push(formula && (Object.hasOwn(formulas, formula) ? math(formulas[formula]) : formula), tick && (tick === "x" ? "☒ " : "☐ "));
    end = match.index + whole.length;
  }
  return [...parts, text.slice(end)];
}

function take(lines, belongs) {
  const count = lines.findIndex((line, index) => !belongs(line, index));
  return lines.splice(0, count < 0 ? lines.length : count);
}

const startsTable = (lines, at = 0) => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");

function table(lines) {
  const cells = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  const row = (line, tag) => element("tr", {}, cells(line).map((cell) => element(tag, {}, inline(cell.trim()))));
  const [head, , ...body] = take(lines, (line) => line.includes("|"));
  return element("div", { className: "table" }, element("table", {}, row(head, "th"), body.map((line) => row(line, "td"))));
}

function items(lines, depth) {
  const [, { length: indent }, number] = lines[0].match(ITEM), made = [];
  for (let match; (match = lines[0]?.match(ITEM)) && !match[2] === !number; ) {
    const first = lines.shift().slice(match[0].length);
    const rest = take(lines, (line) => !line.trim() || line.search(/\S/) > indent);
    made.push(element("li", {}, blocks([first, ...rest.map((line) => line.slice(Math.min(match[0].length, line.search(/\S|$/))))], depth)));
  }
  return number ? element("ol", { start: Number(number) }, made) : element("ul", {}, made);
}

function block(lines, depth) {
  const [line] = lines, [, fence] = line.match(FENCE) ?? [], [, level, title] = line.match(HEADING) ?? [];
  if (fence) {
    const code = take(lines, (each, index) => !index || !each.trim().startsWith(fence)).slice(1);
    lines.shift();
    return element("pre", {}, element("code", {}, code.join("\n")));
  }
  if (level || RULE.test(line) || !line.trim()) {
    lines.shift();
    return line.trim() && (level ? element(`h${Math.min(6, level.length + 1)}`, {}, inline(title)) : element("hr"));
  }
  if (startsTable(lines)) return table(lines);
  if (depth < DEEPEST && ITEM.test(line)) return items(lines, depth + 1);
  if (depth < DEEPEST && QUOTE.test(line)) {
    const quoted = take(lines, (each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
    return element("blockquote", {}, blocks(quoted, depth + 1));
  }
  const goesOn = (each, at) => each.trim() && ![FENCE, HEADING, ITEM, QUOTE].some((start) => start.test(each)) && !startsTable(lines, at);
  return element("p", {}, inline(take(lines, (each, at) => !at || goesOn(each, at)).join("\n")));
}

function blocks(lines, depth) {
  const made = [];
  while (lines.length) made.push(block(lines, depth));
  return made;
}

export function markdown(text, mathml = null) {
  formulas = mathml;
  return element("div", { className: "markdown" }, blocks(text.trimStart().split(/\r?\n/), 0));
}
