// Asks fleet serve, and keeps its answers for the views.

const PATIENCE_MS = 60000;

export function apiUrl(path, query) {
  // Not from the page's own address, which may hold a password that fetch() would refuse.
  return new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
}

export async function ask(path, query = {}, { body, patience = PATIENCE_MS } = {}) {
  const write = { method: "POST", headers: { "Content-Type": "application/json" } };
  const options = body ? { ...write, body: JSON.stringify(body) } : { signal: AbortSignal.timeout(patience) };
  const response = await fetch(apiUrl(path, query), options)
    .catch(() => Promise.reject(new Error("fleet serve does not answer.")));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** One question's latest answer, or its error. */
export class Answer {
  value = null;
  error = "";
  #turn = 0;
  #version;
  #isAsking = false;
  #restUntil = 0;

  constructor(changed) {
    this.changed = changed;
  }

  async load(path, query) {
    const [turn, began] = [++this.#turn, Date.now()];
    this.#isAsking = true;
    const [value, error] = await ask(path, query).then((reply) => [reply, ""], (why) => [null, why.message]);
    if (turn !== this.#turn) return;
    Object.assign(this, { value, error });
    this.#isAsking = false;
    // A slow question is asked less often, so that watching loads nothing.
    this.#restUntil = Date.now() + Math.min(5 * (Date.now() - began), 30000);
    this.changed();
  }

  /** Asks again if `version` is another than last time, or the last try failed. */
  follow(version, path, query) {
    if (this.#isAsking || Date.now() < this.#restUntil) return;
    if (version === this.#version && !this.error) return;
    this.#version = version;
    this.load(path, query);
  }
}

const PAGE = 50;

/** A list that comes in pages. A search's page may be empty and still have a next. */
export class Listing {
  rows = [];
  /** The first page's whole reply. */
  first = null;
  next = null;
  error = "";
  isLoading = false;
  #isClosed = false;

  constructor(changed, path, query) {
    Object.assign(this, { changed, path, query });
    this.more();
  }

  async more() {
    if (this.isLoading) return;
    const wanted = this.rows.length + PAGE;
    [this.isLoading, this.error] = [true, ""];
    try {
      do {
        const reply = await ask(this.path, this.next ? { ...this.query, next: this.next } : this.query);
        this.first ??= reply;
        this.rows.push(...reply.rows);
        this.next = reply.next;
        this.changed();
      } while (this.next && this.rows.length < wanted && !this.#isClosed);
    } catch (error) {
      this.error = error.message;
    }
    this.isLoading = false;
    this.changed();
  }

  close() {
    this.#isClosed = true;
  }
}
