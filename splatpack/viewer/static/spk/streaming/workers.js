// A pool of workers that decode blocks. Several files can share one.

import { SpkError } from "../errors.js";
import { decompressorOf } from "../zstd.js";

const CORES = globalThis.navigator?.hardwareConcurrency || 2;
/** One core is left to the page, where there are more than two. */
export const WORKERS = Math.min(CORES, Math.max(2, CORES - 1), 6);
/** An idle worker holds memory, and a new one starts in a few hundredths of a second. */
const IDLE_MILLISECONDS = 10_000;

export class Workers {
  /** Promises a zstd decoder, for the little that is read on the calling thread. */
  decompress;
  #start;
  #started = 0;
  #idle = [];
  #waiting = [];

  /** `zstd` is the module of a zstd library, and `start` gives a worker that runs serve.js with the same. */
  constructor(zstd, start) {
    [this.decompress, this.#start] = [decompressorOf(zstd), start];
  }

  /** Starts the workers ahead of their first block, while the network is what everyone waits for. */
  warmUp(count = WORKERS) {
    while (this.#started < count) this.#rest(this.#hire());
  }

  /** Promises the splats in a block's record. `setup` describes its file, and the layout wanted: see serve.js. */
  decode(setup, record, { number, offset, count }) {
    return new Promise((resolve, reject) => {
      const job = { record: record.slice(), entry: { number, offset, count } };
      this.#waiting.push({ setup, job, resolve, reject });
      this.#dispatch();
    });
  }

  /** Drops the blocks of a file that no worker has begun. Their promises are rejected. */
  cancel(setup) {
    for (const task of this.#waiting)
      if (task.setup === setup) task.reject(new DOMException("", "AbortError"));
    this.#waiting = this.#waiting.filter((task) => task.setup !== setup);
  }

  #dispatch() {
    while (this.#waiting.length && (this.#idle.length || this.#started < WORKERS)) {
      const hand = this.#idle.pop() ?? this.#hire();
      clearTimeout(hand.timer);
      // A worker has to read the tables again for another file, so it keeps to the one that it has.
      const next = Math.max(
        0,
        this.#waiting.findIndex(({ setup }) => setup === hand.setup),
      );
      [hand.task] = this.#waiting.splice(next, 1);
      const { setup, job } = hand.task;
      hand.worker.postMessage(setup === hand.setup ? job : { ...job, setup }, [job.record.buffer]);
      hand.setup = setup;
    }
  }

  #hire() {
    const hand = { worker: this.#start(), setup: null, task: null, timer: null };
    hand.worker.onmessage = ({ data: { splats, error } }) => {
      const { resolve, reject } = hand.task;
      this.#rest(hand);
      this.#dispatch();
      if (error) reject(new SpkError(error));
      else resolve(splats);
    };
    hand.worker.onerror = ({ message }) => {
      hand.task?.reject(new SpkError(`the decoder stopped: ${message ?? "its worker could not be loaded"}`));
      this.#dismiss(hand);
      this.#dispatch();
    };
    this.#started++;
    return hand;
  }

  #rest(hand) {
    hand.task = null;
    hand.timer = setTimeout(() => this.#dismiss(hand), IDLE_MILLISECONDS);
    this.#idle.push(hand);
  }

  #dismiss(hand) {
    clearTimeout(hand.timer);
    hand.worker.onmessage = hand.worker.onerror = null;
    hand.worker.terminate();
    this.#idle = this.#idle.filter((other) => other !== hand);
    this.#started--;
  }
}

/**
 * A `start` function for pages without a bundler. A worker sees no import map, and its script must be of the
 * page's origin, so this writes a script that imports the library and serve.js by their whole URLs.
 */
export function unbundledWorkers(zstdUrl) {
  const script = `import * as zstd from ${JSON.stringify(zstdUrl)};
    import { serve } from ${JSON.stringify(import.meta.url.replace(/workers\.js(?=[?#]|$)/, "serve.js"))};
    serve(zstd);`;
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  return () => new Worker(url, { type: "module" });
}
