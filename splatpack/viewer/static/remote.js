// A file on a web server, read by range.

/** The first request. `compress --lod` fits a preview of the whole scene into this much. */
export const HEAD_BYTES = 100_000;
const RETRY_MILLISECONDS = [300, 1500];

class Refusal extends Error {}

export class RemoteFile {
  /** Bytes that have arrived. */
  received = 0;
  /** Whether the host sent the whole file when it was asked for a part. */
  ignoresRange = false;
  #url;
  #onProgress;
  #head;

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

  #fetchHead() {
    return (this.#head ??= this.#fetch(0, HEAD_BYTES).catch((error) => {
      this.#head = null;
      throw error;
    }));
  }

  async #fetch(offset, length) {
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.#fetchOnce(offset, length);
      } catch (cause) {
        if (cause instanceof Refusal) throw cause;
        if (attempt === RETRY_MILLISECONDS.length) {
          throw new Error(`cannot be fetched: ${cause.message}`, { cause });
        }
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS[attempt]));
      }
    }
  }

  async #fetchOnce(offset, length) {
    // A browser's cache makes requests for ranges of one file wait for each other.
    const headers = { Range: `bytes=${offset}-${offset + length - 1}` };
    const response = await fetch(this.#url, { headers, cache: "no-store" });
    if (response.status === 416) return new Uint8Array(0);
    if (response.status >= 500) throw new Error(`the server answered ${response.status}`);
    if (!response.ok) throw new Refusal(`cannot be fetched: the server answered ${response.status}`);
    const [pieces, reader] = [[], response.body.getReader()];
    for (let piece; !(piece = await reader.read()).done;) {
      pieces.push(piece.value);
      this.received += piece.value.length;
      this.#onProgress();
    }
    const bytes = joined(pieces);
    if (response.status !== 206) [this.ignoresRange, this.#head] = [true, Promise.resolve(bytes)];
    return bytes;
  }
}

function joined(pieces) {
  const bytes = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  pieces.reduce((at, piece) => (bytes.set(piece, at), at + piece.length), 0);
  return bytes;
}
