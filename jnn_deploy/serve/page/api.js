// Requests to the server. Every failure becomes a sentence that names its cause.

import { byId } from "../../_support/dom.js";
import { pause } from "./replies.js";
import { inPageWords } from "./wording.js";

export const CHANGED_MEANWHILE = 412;
const BUSY = 503;
const RETRIES = 3;
const RETRY_MS = 1000;
const LIVE_PATIENCE_MS = 10000;

export class RequestError extends Error {
  // `status` is 0 if no answer came.
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  // Whether the request itself is at fault, so that sending it again cannot help.
  get isRefusal() {
    return [400, 404, 409, 413, 422].includes(this.status);
  }
}

// A busy server has not begun the work, so any request may safely be sent again. An `isLive`
// request gives up if its answer is long in coming, so that an old picture does not pass for live.
export async function call(method, path, options = {}) {
  const { body, json, headers, signal, isLive, retries = RETRIES } = options;
  const request = { method, body, headers: { ...headers, ...authorisation() }, signal };
  if (json) {
    request.body = JSON.stringify(json);
    request.headers["Content-Type"] = "application/json";
  }
  for (let retry = 0;; retry++) {
    const outcomes = [fetch(path, request).catch(noAnswer)];
    if (isLive) outcomes.push(pause(LIVE_PATIENCE_MS).then(noAnswer));
    const response = await Promise.race(outcomes);
    if (response.ok) return response;
    if (response.status !== BUSY || retry === retries) throw await errorOf(response);
    await pause(RETRY_MS);
  }
}

export async function callForJson(method, path, options) {
  const response = await call(method, path, options);
  return response.json().catch(noAnswer);
}

// Gives the reply's `blob` and `headers`.
export async function callForBlob(method, path, options) {
  const response = await call(method, path, options);
  return { blob: await response.blob().catch(noAnswer), headers: response.headers };
}

function authorisation() {
  const token = byId("token").value.trim();
  if (/[^ -~]/.test(token)) {
    throw new RequestError("That token is wrong: a token is plain ASCII.", 401);
  }
  return token ? { Authorization: `Bearer ${token}` } : {};
}

function noAnswer() {
  throw new RequestError("The server does not answer. It may have stopped.", 0);
}

async function errorOf(response) {
  const { status } = response;
  if (status === 401) {
    byId("token").hidden = false;
    const message = byId("token").value ? "That token is wrong." : "Enter the server's token.";
    return new RequestError(message, status);
  }
  const reply = await response.json().catch(() => null);
  const cause = reply?.cause ?? `the server failed with error ${status}`;
  return new RequestError(inPageWords(reply?.fix ? `${cause}: ${reply.fix}` : cause), status);
}
