// Calls to the server. Whatever goes wrong becomes an Error with a plain message.
import { state } from "./state.js";

const BROKEN = "The connection broke before the answer was complete.";

async function call(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (state.key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(state.key))}`;
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`v1/${route}`, { headers, signal, ...options }).catch(() => {
    throw new Error("The server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  state.needsKey ||= response.status === 401;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `The server answered with status ${response.status}.`), { status: response.status });
}

export const json = async (route, body) => (await call(route, body)).json();

export async function* events(route, body, signal) {
  const reader = (await call(route, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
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

export function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error("It is a folder, or cannot be read."));
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror });
    reader.readAsDataURL(file.slice(0, file.size, "application/octet-stream"));
  });
}
