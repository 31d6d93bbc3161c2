// The adaptive stage. Its decoder is the WebAssembly in compiled.js; this file moves bytes in and out of it.

import { CODE, FAULTS, STREAMS, TABLES } from "./compiled.js";
import { SpkError, expect } from "./errors.js";

const PAGE_BYTES = 1 << 16;
const WORK_BYTES_PER_SPLAT = 32;

/** One instance serves every file in a thread. It holds the tables of the file that used it last. */
let wasm = null;
let prepared = null;

/** A function from a block's columns and count to its six attributes. */
export function adaptive({ settings: { flat }, tables, starts, widths }) {
  expect(Object.keys(starts).length === 6, "the adaptive stage holds all six attributes");
  const k = widths.sh_rest / 3;
  const model = TABLES.map(([name, type, lengths]) => {
    const values = tables.get(name, type, lengths[k]);
    return type === "u1" ? values : Float32Array.from(values);
  });
  prepare(model, k);

  return (columns, count) => {
    prepare(model, k);
    const streams = STREAMS.map((name) => columns.get(name, "u1"));
    let end = 0;
    const ends = Int32Array.from(streams, (stream) => (end += stream.length));
    const sizes = Object.values(widths).map((width) => 4 * width * count);
    const parts = [columns.get("root", "u1", 16), ends, end + 2, WORK_BYTES_PER_SPLAT * count, ...sizes];
    const addresses = place(parts);
    const [, , data, , ...outputs] = addresses;
    const bytes = new Uint8Array(wasm.memory.buffer, data, end + 2).fill(0, end);
    streams.forEach((stream, i) => bytes.set(stream, ends[i] - stream.length));
    check(wasm.decode(k, flat ? 1 : 0, count, ...addresses));
    const copy = (i) => new Float32Array(wasm.memory.buffer, outputs[i], sizes[i] / 4).slice();
    return Object.fromEntries(Object.keys(widths).map((name, i) => [name, copy(i)]));
  };
}

function prepare(model, k) {
  if (prepared === model) return;
  wasm ??= instantiate();
  prepared = null;
  check(wasm.prepare(k, ...place(model)));
  prepared = model;
}

function instantiate() {
  const text = atob(CODE);
  const code = new Uint8Array(text.length);
  for (let i = 0; i < code.length; i++) code[i] = text.charCodeAt(i);
  try {
    return new WebAssembly.Instance(new WebAssembly.Module(code)).exports;
  } catch (cause) {
    throw new SpkError(`needs WebAssembly with SIMD, which cannot run here: ${cause.message}`, { cause });
  }
}

/** Lays out the free memory afresh. A part is a typed array to copy there, or a size. Gives their addresses. */
function place(parts) {
  let end = wasm.__heap_base.value;
  const addresses = parts.map((part) => {
    const address = Math.ceil(end / 16) * 16;
    end = address + (part.byteLength ?? part);
    return address;
  });
  const { memory } = wasm;
  memory.grow(Math.max(0, Math.ceil((end - memory.buffer.byteLength) / PAGE_BYTES)));
  const bytes = new Uint8Array(memory.buffer);
  parts.forEach(({ buffer, byteOffset, byteLength }, i) => {
    if (buffer) bytes.set(new Uint8Array(buffer, byteOffset, byteLength), addresses[i]);
  });
  return addresses;
}

function check(status) {
  expect(status === 0, FAULTS[status] ?? "the adaptive stage cannot decode it");
}
