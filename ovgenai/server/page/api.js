// Calls to the server. Whatever goes wrong becomes an Error with a plain message.
import { state } from "./state.js";

const BROKEN = "The connection broke before the answer was complete.";
const UNREADABLE = "It is a folder, or cannot be read.";
const MOST_INLINE = 4 << 20, GONE = 410, TOO_LARGE = 413;

async function call(route, body, signal) {
  const isFile = body instanceof Blob, headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  if (state.key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(state.key))}`;
  const options = body && { method: "POST", body: isFile ? body : JSON.stringify(body) };
  const response = await fetch(`v1/${route}`, { headers, signal, ...options }).catch(() => {
    throw new Error("The server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  state.needsKey ||= response.status === 401;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `The server answered with status ${response.status}.`), { status: response.status });
}

export const json = async (route, body, signal) => (await call(route, body, signal)).json();

const uploaded = new WeakMap();

async function upload(blob, signal) {
  if (!uploaded.has(blob)) uploaded.set(blob, (await json("attachments", blob, signal)).url);
  return uploaded.get(blob);
}

// Posts the body that `bodyOf` makes of the blobs' URLs. A few small files go in it, if the server takes that.
// Others are uploaded once, and again when the server has dropped them.
export async function post(route, blobs, bodyOf, signal) {
  const isSmall = blobs.reduce((sum, blob) => sum + blob.size, 0) <= MOST_INLINE;
  const attempt = async (isInline) => {
    const urls = [];
    for (const blob of blobs) urls.push(await (isInline ? dataUrl(blob) : upload(blob, signal)));
    return call(route, bodyOf(urls), signal);
  };
  return attempt(isSmall).catch((error) => {
    if (error.status === GONE) for (const blob of blobs) uploaded.delete(blob);
    else if (error.status !== TOO_LARGE || !isSmall || !blobs.length) throw error;
    return attempt(false);
  });
}

export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read().catch(() => ({ done: true }))).done; ) {
    const whole = (rest + piece.value).split("\n\n");
    rest = whole.pop();
    for (const data of whole.map((line) => line.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error(BROKEN);
}

// The file as it is now, whatever becomes of it on the disk.
export async function copy(file) {
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(UNREADABLE);
  });
  return new Blob([bytes]);
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error(UNREADABLE));
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror });
    reader.readAsDataURL(file.slice(0, file.size, "application/octet-stream"));
  });
}
