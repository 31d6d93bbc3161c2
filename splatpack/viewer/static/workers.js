// A pool of workers that decode the blocks of one file.

export const WORKERS = Math.max(1, Math.min(6, (navigator.hardwareConcurrency || 2) - 1));

export class Workers {
  #setup;
  #started = 0;
  #idle = [];
  #waiting = [];

  /** `setup` is the first message to each worker: see worker.js. */
  constructor(setup) {
    this.#setup = setup;
  }

  /** Promises the engine's columns for a block's record. */
  decode(record, { number, offset, count }) {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ record: record.slice(), entry: { number, offset, count }, resolve, reject });
      this.#dispatch();
    });
  }

  #dispatch() {
    while (this.#waiting.length && (this.#idle.length || this.#started < WORKERS)) {
      const worker = this.#idle.pop() ?? this.#start();
      const { record, entry, resolve, reject } = this.#waiting.shift();
      worker.onmessage = ({ data }) => {
        this.#idle.push(worker);
        this.#dispatch();
        if (data.error) reject(new Error(data.error));
        else resolve(data);
      };
      worker.onerror = (event) => {
        worker.terminate();
        this.#started--;
        this.#dispatch();
        reject(new Error(`the decoder stopped: ${event.message ?? "its script could not be loaded"}`));
      };
      worker.postMessage({ record, entry }, [record.buffer]);
    }
  }

  #start() {
    const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    worker.postMessage({ setup: this.#setup });
    this.#started++;
    return worker;
  }
}
