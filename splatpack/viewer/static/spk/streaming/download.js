// One response's body, which can be read while it arrives.

/** A request is given up when nothing has come for this long. */
const STALL_SECONDS = 10;

export class Download {
  /** Bytes so far. */
  length = 0;
  isDone = false;
  /** Why the body broke off, if it did. */
  error = null;
  #pieces = [];
  #starts = [];
  #waiting = [];
  #watchdog;
  #onBytes;

  /** `onBytes` is told of bytes that arrive; and with a negative number, of those that prove useless. */
  constructor(response, watchdog, onBytes) {
    [this.#watchdog, this.#onBytes] = [watchdog, onBytes];
    this.#receive(response.body);
  }

  /** Promises `length` bytes from `offset`, or fewer where the body ends. */
  async read(offset, length) {
    while (this.length < offset + length && !this.isDone) {
      if (this.error) throw this.error;
      await new Promise((resolve) => this.#waiting.push(resolve));
    }
    const bytes = new Uint8Array(Math.max(0, Math.min(length, this.length - offset)));
    this.#pieces.forEach((piece, i) => {
      const at = this.#starts[i] - offset;
      if (at + piece.length <= 0 || at >= bytes.length) return;
      bytes.set(piece.subarray(Math.max(0, -at), bytes.length - at), Math.max(0, at));
    });
    return bytes;
  }

  abandon(error = new Error("the download was abandoned")) {
    if (this.error) return;
    this.error = error;
    this.#watchdog.end();
    this.#onBytes(-this.length);
  }

  async #receive(body) {
    const wake = () => this.#waiting.splice(0).forEach((resolve) => resolve());
    try {
      const reader = body.getReader();
      for (let next; !(next = await reader.read()).done && !this.error; wake()) {
        this.#pieces.push(next.value);
        this.#starts.push(this.length);
        this.length += next.value.length;
        this.#watchdog.restart();
        this.#onBytes(next.value.length);
      }
      this.isDone = !this.error;
      this.#watchdog.stop();
    } catch (error) {
      const { aborted, reason } = this.#watchdog.signal;
      this.abandon(aborted ? reason : error);
    }
    wake();
  }
}

/** Aborts its `signal` when another one is aborted, or when it is not restarted in time. */
export class Watchdog {
  #controller = new AbortController();
  signal = this.#controller.signal;
  #stopped = new AbortController();
  #timer;
  #ticks = 0;

  constructor(other) {
    other.throwIfAborted();
    other.addEventListener("abort", () => this.end(other.reason), { signal: this.#stopped.signal });
    // It counts ticks, so that a page which was busy or asleep does not blame the host.
    this.#timer = setInterval(() => {
      if (++this.#ticks >= STALL_SECONDS)
        this.end(new Error(`the server sent nothing for ${STALL_SECONDS} s`));
    }, 1000);
  }

  restart() {
    this.#ticks = 0;
  }

  stop() {
    clearInterval(this.#timer);
    this.#stopped.abort();
  }

  /** Stops, and aborts the request. */
  end(reason) {
    this.stop();
    this.#controller.abort(reason);
  }
}
