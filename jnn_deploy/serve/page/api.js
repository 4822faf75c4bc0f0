// Requests to the server. Every failure becomes a sentence that names its cause.

import { byId } from "../../_support/dom.js";

export function tell(text, failed = false) {
  Object.assign(byId("status"), { textContent: text, className: failed ? "failed" : "" });
}

export function warn(warnings = []) {
  byId("warnings").textContent = warnings.join("\n");
}

export async function call(method, path, { body, headers = {}, signal } = {}) {
  const token = byId("token").value.trim();
  if (/[^ -~]/.test(token)) throw new Error("That token is wrong: a token is plain ASCII.");
  if (token) headers = { ...headers, Authorization: `Bearer ${token}` };
  let response;
  try {
    response = await fetch(path, { method, body, headers, signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server does not answer. It may have stopped.");
  }
  if (response.ok) return response;
  if (response.status === 401) {
    byId("token").hidden = false;
    throw new Error(token ? "That token is wrong." : "Enter the server's token at the top.");
  }
  const { cause = `the server answered ${response.status}`, fix } = await response.json().catch(() => ({}));
  throw new Error(`${cause[0].toUpperCase()}${cause.slice(1)}${fix ? `: ${fix}` : ""}.`);
}

export const ask = async (...request) => (await call(...request)).json();
export const asJson = (value) => ({ body: JSON.stringify(value), headers: { "Content-Type": "application/json" } });

// The name goes in a header, since a browser rewrites a path that ends in "." or "..".
export function callQuery(method, name, parameters = {}, { body, headers } = {}) {
  const named = { ...headers, "Query-Name": encodeURIComponent(name) };
  return call(method, `queries/-?${new URLSearchParams(parameters)}`, { body, headers: named });
}

// Each call withdraws the one before it, and gives a signal for the new request.
export function latestOnly() {
  let controller = null;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
