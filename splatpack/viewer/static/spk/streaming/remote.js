// A file on a web server, read by range.

import { SpkError } from "../errors.js";
import { SpkReader } from "../reader.js";
import { Download, Watchdog } from "./download.js";

/** The first request. `compress --lod` fits a preview of the whole scene into this much. */
export const HEAD_BYTES = 100_000;
/** More requests at once would slow the most urgent one down. */
export const MOST_REQUESTS = 3;
const RETRY_MILLISECONDS = [300, 1500];
const FIRST_BYTE_OF_SPK = 0x89;

/** A failure that asking again would not cure. */
class Refusal extends Error {}

export class RemoteFile {
  /** The last part of the URL's path. */
  name;
  /** Bytes that have arrived. */
  received = 0;
  /** The file's length on the host, or null while that is not known. */
  size = null;
  /** Whether the host cannot send parts of the file, so that it comes whole. */
  get ignoresRange() {
    return this.#whole !== null;
  }
  /** Whether a request has failed and is being repeated. */
  get isRetrying() {
    return this.#retrying > 0;
  }

  #url;
  #options;
  #onProgress;
  #head;
  #whole = null;
  #asksForRanges = true;
  #rangeFailures = 0;
  #retrying = 0;
  #closing = new AbortController();

  /** `options` go to each `fetch`. */
  constructor(url, options = {}, onProgress = () => {}) {
    this.name = String(url).split(/[?#]/)[0].split("/").at(-1);
    [this.#url, this.#options, this.#onProgress] = [url, options, onProgress];
    this.#fetchHead().catch(() => {}); // The first read tries again, and reports what goes wrong.
  }

  /** Promises an `SpkReader`. If there can be none, no more of the file is fetched. */
  async open(decompress) {
    try {
      return await SpkReader.open(
        (at, length) => this.read(at, length),
        decompress,
        () => this.size,
      );
    } catch (error) {
      this.forget();
      throw error;
    }
  }

  /** `length` bytes from `offset`, or fewer where the file ends. */
  async read(offset, length) {
    const head = await this.#fetchHead();
    const known = head.subarray(offset, offset + length);
    if (known.length === length || head.length < HEAD_BYTES) return known;
    const rest = await this.#fetch(offset + known.length, length - known.length);
    if (!known.length) return rest;
    const bytes = new Uint8Array(known.length + rest.length);
    bytes.set(known);
    bytes.set(rest, known.length);
    return bytes;
  }

  /** Ends all requests, and makes later reads ask the host again, as the file may have been repaired. */
  forget() {
    this.close();
    this.#closing = new AbortController();
    this.#head = this.#whole = this.size = null;
    [this.#asksForRanges, this.#rangeFailures] = [true, 0];
  }

  /** Ends all requests, and makes later ones fail with the same reason. */
  close(reason) {
    this.#closing.abort(reason);
  }

  #fetchHead() {
    const head = (this.#head ??= this.#fetch(0, HEAD_BYTES).catch((error) => {
      if (this.#head === head) this.#head = null;
      throw error;
    }));
    return head;
  }

  async #fetch(offset, length) {
    const { signal } = this.#closing;
    let attempt = 0;
    try {
      for (; ; attempt++) {
        try {
          return await this.#fetchOnce(offset, length, signal);
        } catch (cause) {
          signal.throwIfAborted();
          if (cause instanceof Refusal || attempt === RETRY_MILLISECONDS.length) {
            throw new SpkError(`cannot be fetched: ${cause.message}`, { cause });
          }
          if (attempt === 0) this.#retrying++;
          this.#onProgress();
          await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS[attempt]));
        }
      }
    } finally {
      if (attempt > 0) this.#retrying--;
    }
  }

  async #fetchOnce(offset, length, signal) {
    if (this.#whole?.error) this.#whole = null;
    if (this.#whole) return this.#readWhole(offset, length);
    const watchdog = new Watchdog(signal);
    const response = await this.#request(offset, length, watchdog).catch((error) => {
      watchdog.end();
      throw error;
    });
    const { status } = response;
    if (!response.ok || this.#whole) {
      watchdog.end();
      if (response.ok) return this.#readWhole(offset, length);
      if (status === 416) return this.#notePastEnd(response);
      const isPassing = status >= 500 || status === 408 || status === 429;
      throw new (isPassing ? Error : Refusal)(`the server answered ${status}`);
    }
    const download = new Download(response, watchdog, (bytes) => {
      this.received += bytes;
      this.#onProgress();
    });
    const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
    if (isPage && (status !== 206 || offset === 0) && (await download.read(0, 1))[0] !== FIRST_BYTE_OF_SPK) {
      download.abandon();
      throw new Refusal("the server answered with a web page, so the file is probably missing");
    }
    this.size = fileSize(response) ?? this.size;
    if (status !== 206 || !this.#asksForRanges) {
      this.#whole = download;
      return this.#readWhole(offset, length);
    }
    const bytes = await download.read(0, length + 1);
    const stated = Number(response.headers.get("Content-Length") ?? bytes.length);
    if (bytes.length > length || bytes.length !== stated) {
      // It was compressed, and a host on another origin hides the header that says so.
      download.abandon();
      this.#asksForRanges = false;
      return this.#fetchOnce(offset, length, signal);
    }
    if (bytes.length && bytes.length < length) this.size ??= offset + bytes.length;
    return bytes;
  }

  /** A range of a compressed reply counts compressed bytes, so such a file can only be had whole. */
  async #request(offset, length, { signal }) {
    // A browser's cache makes requests for ranges of one file wait for each other.
    const options = { cache: "no-store", ...this.#options, signal };
    if (!this.#asksForRanges) return fetch(this.#url, options);
    const headers = new Headers(options.headers);
    headers.set("Range", `bytes=${offset}-${offset + length - 1}`);
    let response;
    try {
      response = await fetch(this.#url, { ...options, headers });
      if (response.status !== 206 || !isCompressed(response)) return response;
      response.body.cancel().catch(() => {});
      response = await fetch(this.#url, options);
    } catch (error) {
      if (offset > 0) throw error;
      // Chromium fails on a compressed range. Another origin hides the reason, so there it has to happen twice.
      response = await fetch(this.#url, options);
      if (!isCompressed(response) && ++this.#rangeFailures < 2) {
        response.body?.cancel().catch(() => {});
        throw error;
      }
    }
    this.#asksForRanges = !response.ok;
    return response;
  }

  async #readWhole(offset, length) {
    const whole = this.#whole;
    const bytes = await whole.read(offset, length);
    if (whole.isDone) this.size = whole.length;
    return bytes;
  }

  #notePastEnd(response) {
    this.size = fileSize(response) ?? this.size;
    return new Uint8Array(0);
  }
}

const isCompressed = ({ headers }) => (headers.get("Content-Encoding") ?? "identity") !== "identity";

/** The length of the whole file, if the response's headers give it. */
function fileSize(response) {
  if (isCompressed(response)) return null;
  const { status, headers } = response;
  const text = status === 200 ? headers.get("Content-Length") : headers.get("Content-Range")?.split("/")[1];
  return /^\d+$/.test(text) ? Number(text) : null;
}
