// `node hosts.js TREE OTHER`: reads two files from hosts that misbehave, and prints what came of each.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { gzipSync } from "node:zlib";
import { BlockDecoder, decodeSpk, fetchSpk, loadZstd } from "splatpack";
import { Stream } from "./node_modules/splatpack/streaming/stream.js";

const [tree, other] = process.argv.slice(2).map((path) => readFileSync(path));
const { positions } = await decodeSpk(tree);

// Waits between tries, and for a host that is silent, pass ten times as fast.
for (const name of ["setTimeout", "setInterval"]) {
  const original = globalThis[name];
  globalThis[name] = (action, delay, ...rest) =>
    original(action, delay <= 1500 ? delay / 10 : delay, ...rest);
}
const pause = () => new Promise((resolve) => setTimeout(resolve, 50));

function ranged(bytes, headers = {}, send = (response, part) => response.end(part)) {
  return (request, response) => {
    const [, first, last] = request.headers.range?.match(/(\d+)-(\d+)/) ?? [];
    if (first === undefined) return response.writeHead(200, headers).end(bytes);
    if (first >= bytes.length)
      return response.writeHead(416, { "Content-Range": `bytes */${bytes.length}` }).end();
    const part = bytes.subarray(+first, +last + 1);
    const span = `bytes ${first}-${+first + part.length - 1}/${bytes.length}`;
    send(response.writeHead(206, { ...headers, "Content-Range": span, "Content-Length": part.length }), part);
  };
}

const whole =
  (bytes, headers, status = 200) =>
  (_, response) =>
    response.writeHead(status, headers).end(bytes);

/** Answers with `fault` the first time, and properly after that. */
function faultyOnce(fault) {
  let requests = 0;
  return (...exchange) => (requests++ ? ranged(tree) : fault)(...exchange);
}

async function withHost(answer, use) {
  const host = { answer };
  const server = createServer((...exchange) => host.answer(...exchange));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    return await use(`http://127.0.0.1:${server.address().port}/scene.spk?v=1`, host);
  } finally {
    server.close().closeAllConnections();
  }
}

const fetched = (answer, options) =>
  withHost(answer, (url) =>
    fetchSpk(url, options?.()).then(
      (scene) => (scene.positions.every((value, i) => value === positions[i]) ? "right" : "wrong"),
      (error) => `${error.name}: ${error.message}`,
    ),
  );

/** A stream that decodes on this thread, for an engine that sees everything and only counts. */
async function streamed(url) {
  const decompress = await loadZstd();
  const decode = async ({ description, tables }, ...block) =>
    new BlockDecoder(description, tables, decompress).decode(...block);
  const stream = new Stream(url, { decompress, decode, warmUp() {}, cancel() {} }, "attributes", {
    detail: 0,
  });
  const clip = [...Array(15).fill(0), 1];
  const engine = {
    hasDrawn: true,
    held: 0,
    shown: 0,
    view: () => ({ eye: [0, 0, 0], clip, projection: clip, height: 1 }),
  };
  engine.add = (splats) => ((engine.held += splats.count), splats);
  engine.show = ({ count }, isShown) => (engine.shown += isShown ? count : -count);
  engine.remove = ({ count }) => (engine.held -= count);
  const timer = setInterval(() => stream.update(engine, 0), 20);
  stream.addEventListener("dispose", () => clearInterval(timer));
  const state = () =>
    stream
      .settled()
      .catch(() => {})
      .then(() => ({ errors: [...stream.errors], shown: engine.shown }));
  return { stream, engine, state };
}

const retried = (before, after) =>
  withHost(before, async (url, host) => {
    const { stream, engine, state } = await streamed(url);
    const first = await state();
    host.answer = after;
    stream.retry();
    const second = await state();
    stream.dispose();
    return { first, second, heldAtLast: engine.held };
  });

/** A host without ranges that holds back the end of the file until something is drawn. */
function drawnEarly() {
  let finish;
  const answer = (_, response) => {
    response.writeHead(200, { "Content-Length": tree.length }).write(tree.subarray(0, 120_000));
    finish = () => response.end(tree.subarray(120_000));
  };
  return withHost(answer, async (url) => {
    const { stream, engine, state } = await streamed(url);
    while (!engine.shown && !stream.errors.size) await pause();
    const early = engine.shown;
    finish();
    const last = await state();
    stream.dispose();
    return { early, ...last };
  });
}

const [gzip, html] = [{ "Content-Encoding": "gzip" }, { "Content-Type": "text/html" }];
const cut = tree.subarray(0, 150_000);
const cases = {
  ranges: () => fetched(ranged(tree)),
  "no ranges": () => fetched(whole(tree)),
  compresses: () => fetched(whole(gzipSync(tree), gzip)),
  "ranges of a compressed file": () => fetched(ranged(gzipSync(tree), gzip)),
  "labels the file as a page": () => fetched(ranged(tree, html)),
  "breaks off once": () =>
    fetched(
      faultyOnce(
        ranged(tree, {}, (response, part) => response.write(part.subarray(0, 99), () => response.destroy())),
      ),
    ),
  "is busy once": () => fetched(faultyOnce(whole("", {}, 503))),
  "stalls once": () =>
    fetched(faultyOnce(ranged(tree, {}, (response, part) => response.write(part.subarray(0, 99))))),
  "wants a header": () =>
    fetched(
      (...exchange) => (exchange[0].headers.key ? ranged(tree) : whole("", {}, 403))(...exchange),
      () => ({ request: { headers: { key: "1" } } }),
    ),
  stalls: () => fetched(() => {}),
  "is given up": () =>
    fetched(
      () => {},
      () => ({ signal: AbortSignal.timeout(50) }),
    ),
  missing: () => fetched(whole("", {}, 404)),
  "a page": () => fetched(whole("<!doctype html>", html)),
  "a pointer": () => fetched(whole("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")),
  cut: () => fetched(ranged(cut)),
  "cut, no ranges": () => fetched(whole(cut)),
  repaired: () => retried(ranged(cut), ranged(tree)),
  "repaired, no ranges": () => retried(whole(cut), whole(tree)),
  "uploaded late": () => retried(whole("", {}, 404), ranged(tree)),
  replaced: () => retried(ranged(cut), ranged(other)),
  "drawn early": drawnEarly,
};
const outcomes = await Promise.all(Object.entries(cases).map(async ([name, run]) => [name, await run()]));
console.log(JSON.stringify(Object.fromEntries(outcomes)));
