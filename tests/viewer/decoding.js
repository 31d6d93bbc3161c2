// Runs in a worker: decodes files, and hands the arrays back as base64.

import { decompress } from "./libraries/fzstd.js";
import { decodeSpk } from "./spk/index.js";

const ATTRIBUTES = ["positions", "log_scales", "rotations", "opacities", "sh_dc", "sh_rest"];

function encode(array) {
  const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
  return new FileReaderSync().readAsDataURL(new Blob([bytes])).split(",")[1] ?? "";
}

async function decode(name) {
  const file = await (await fetch(name)).arrayBuffer();
  const start = performance.now();
  const scene = await decodeSpk(file, decompress);
  const seconds = (performance.now() - start) / 1000;
  const arrays = Object.fromEntries(ATTRIBUTES.map((key) => [key, encode(scene[key])]));
  const extras = [...scene.extras].map(([key, values]) => [key, encode(values)]);
  return { count: scene.count, sh_degree: scene.sh_degree, meta: scene.meta, arrays, extras, seconds };
}

const failure = (error) => `${error.name}: ${error.message}`;

/** What comes of cutting the file at, or changing, every `stride`th byte. */
async function spoil(name, how, stride) {
  const file = new Uint8Array(await (await fetch(name)).arrayBuffer());
  const outcomes = new Set();
  for (let at = 0; at < file.length; at += stride) {
    const spoilt = how === "cut" ? file.slice(0, at) : file.with(at, file[at] ^ 0x10);
    outcomes.add(await decodeSpk(spoilt, decompress).then(() => "decoded", failure));
  }
  return [...outcomes];
}

onmessage = async ({ data: [job, ...values] }) => {
  postMessage(await { decode, spoil }[job](...values).catch(failure));
};
