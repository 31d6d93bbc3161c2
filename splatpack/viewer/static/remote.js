// A file on a web server, read by range.

/** The first request. `compress --lod` fits a preview of the whole scene into this much. */
export const HEAD_BYTES = 100_000;
const RETRY_MILLISECONDS = [300, 1500];
/** A request is given up when nothing has come for this long. */
const STALL_SECONDS = 10;
const FIRST_BYTE_OF_SPK = 0x89;

/** A failure that asking again would not cure. */
class Refusal extends Error {}

export class RemoteFile {
  /** Bytes that have arrived. */
  received = 0;
  /** The file's length on the host, or null while that is not known. */
  size = null;
  /** Whether the host cannot send parts of the file, so that it comes whole. */
  ignoresRange = false;
  /** Whether a request has failed and is being repeated. */
  get isRetrying() {
    return this.#retrying > 0;
  }

  #url;
  #onProgress;
  #head;
  #retrying = 0;

  constructor(url, onProgress) {
    this.#url = url;
    this.#onProgress = onProgress;
    this.#fetchHead().catch(() => {}); // The first read tries again, and reports what goes wrong.
  }

  /** `length` bytes from `offset`, or fewer where the file ends. */
  async read(offset, length) {
    const head = await this.#fetchHead();
    const known = head.subarray(offset, offset + length);
    if (known.length === length || head.length < HEAD_BYTES || this.ignoresRange) return known;
    const rest = await this.#fetch(offset + known.length, length - known.length);
    return joined([known, this.ignoresRange ? rest.subarray(offset + known.length, offset + length) : rest]);
  }

  /** Makes later reads ask the host again, as the file may have been repaired. */
  forget() {
    this.#head = this.size = null;
  }

  #fetchHead() {
    return (this.#head ??= this.#fetch(0, HEAD_BYTES).catch((error) => {
      this.#head = null;
      throw error;
    }));
  }

  async #fetch(offset, length) {
    let attempt = 0;
    try {
      for (; ; attempt++) {
        try {
          return await this.#fetchOnce(offset, length);
        } catch (cause) {
          if (cause instanceof Refusal || attempt === RETRY_MILLISECONDS.length) {
            throw new Error(`cannot be fetched: ${cause.message}`, { cause });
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

  async #fetchOnce(offset, length) {
    const watchdog = new Watchdog(STALL_SECONDS);
    try {
      const response = await this.#request(offset, length, watchdog.signal);
      if (response.status === 416) return new Uint8Array(0);
      if (response.status >= 500) throw new Error(`the server answered ${response.status}`);
      if (!response.ok) throw new Refusal(`the server answered ${response.status}`);
      this.size = fileSize(response) ?? this.size;
      const bytes = await this.#readBody(response, watchdog);
      const isWhole = response.status !== 206;
      const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
      if (isPage && (isWhole || offset === 0) && bytes[0] !== FIRST_BYTE_OF_SPK) {
        [this.size, this.received] = [null, this.received - bytes.length];
        throw new Refusal("the server answered with a web page, so the file is probably missing");
      }
      if (isWhole) [this.ignoresRange, this.size, this.#head] = [true, bytes.length, Promise.resolve(bytes)];
      else if (bytes.length && bytes.length < length) this.size ??= offset + bytes.length;
      return bytes;
    } catch (error) {
      throw watchdog.signal.aborted ? new Error(`the server sent nothing for ${STALL_SECONDS} s`) : error;
    } finally {
      watchdog.stop();
    }
  }

  async #request(offset, length, signal) {
    // A browser's cache makes requests for ranges of one file wait for each other.
    const options = { cache: "no-store", signal };
    const headers = { Range: `bytes=${offset}-${offset + length - 1}` };
    const response = await fetch(this.#url, { ...options, headers });
    if (response.status !== 206 || !isCompressed(response)) return response;
    // The range counts bytes of the compressed stream, which can only be unpacked whole.
    response.body.cancel().catch(() => {});
    return fetch(this.#url, options);
  }

  async #readBody(response, watchdog) {
    const [pieces, reader] = [[], response.body.getReader()];
    try {
      for (let piece; !(piece = await reader.read()).done; ) {
        pieces.push(piece.value);
        this.received += piece.value.length;
        watchdog.restart();
        this.#onProgress();
      }
    } catch (error) {
      this.received -= totalLength(pieces); // These bytes will be fetched again.
      throw error;
    }
    return joined(pieces);
  }
}

/** Aborts its `signal` unless it is restarted in time. */
class Watchdog extends AbortController {
  #seconds;
  #timer;

  constructor(seconds) {
    super();
    this.#seconds = seconds;
    this.restart();
  }

  /** Counts in ticks, so that a page which was busy or asleep does not blame the host. */
  restart() {
    this.stop();
    let ticks = 0;
    this.#timer = setInterval(() => ++ticks >= this.#seconds && this.abort(), 1000);
  }

  stop() {
    clearInterval(this.#timer);
  }
}

const isCompressed = ({ headers }) => (headers.get("Content-Encoding") ?? "identity") !== "identity";

/** The length of the whole file, if the response's headers give it. */
function fileSize(response) {
  if (isCompressed(response)) return null;
  const { status, headers } = response;
  const text = status === 206 ? headers.get("Content-Range")?.split("/")[1] : headers.get("Content-Length");
  return /^\d+$/.test(text) ? Number(text) : null;
}

const totalLength = (pieces) => pieces.reduce((sum, piece) => sum + piece.length, 0);

function joined(pieces) {
  const bytes = new Uint8Array(totalLength(pieces));
  pieces.reduce((at, piece) => (bytes.set(piece, at), at + piece.length), 0);
  return bytes;
}
