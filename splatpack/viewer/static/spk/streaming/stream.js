// Streams one file: fetches what the view needs, keeps it for a while, and tells an engine what to draw.

import { chooseCut, chooseRoots, drawable } from "./cut.js";
import { HEAD_BYTES, MOST_REQUESTS, RemoteFile } from "./remote.js";
import { measurer } from "./view.js";
import { WORKERS } from "./workers.js";

const MOST_BLOCKS_UNDER_WAY = 8 + 2 * WORKERS;
/** Splats held, as a multiple of the budget, above which those that no longer serve are dropped. */
const CACHE_RATIO = 1.5;
/** Handing new blocks to the engine may take half of a frame's time, or this if it is more. */
const LEAST_SPARE_MILLISECONDS = 10;

export const DEFAULT_BUDGET = globalThis.matchMedia?.("(pointer: coarse)").matches ? 1_000_000 : 4_000_000;

/**
 * Its public parts are described in types/stream.d.ts.
 *
 * An engine's loader calls `update` once a frame, with a target that has:
 * - `view()`, which gives what view.js takes, or null while there is no camera;
 * - `add(splats, meta)`, which uploads a block in the chosen layout, unseen, and gives a handle for it;
 * - `show(handle, isShown)` and `remove(handle)`;
 * - `hasDrawn`, true once any of those splats have reached the screen.
 */
export class Stream extends EventTarget {
  detail;
  budget;
  file;
  reader = null;
  errors = new Set();
  drawnCount = 0;
  isLimited = false;

  #workers;
  #options;
  #setup = null;
  #target = null;
  #lastView = "";
  #isStale = true;
  #isDisposed = false;
  #requests = 0;
  #isReadingHead = false;
  #hasHeadFailed = false;
  #mustOpen = true;
  #hasTried = false;
  #firstError = null;
  #fetched = new WeakSet();
  #refetchedBytes = 0;
  #underWay = new Set();
  #failed = new Set();
  #arrived = [];
  /** The target's handle for each block at hand, or null for an empty one, the least recently needed first. */
  #held = new Map();
  #drawn = new Set();
  #waitingToOpen = [];
  #waitingToSettle = [];

  /** `workers` is, or promises, a `Workers`. `layout` is one of serve.js. */
  constructor(
    url,
    workers,
    layout,
    { detail = 1, budget = DEFAULT_BUDGET, origin, scale = 1, request } = {},
  ) {
    super();
    [this.detail, this.budget] = [detail, budget];
    this.file = new RemoteFile(url, request, () => this.#tell());
    this.#workers = Promise.resolve(workers);
    this.#options = { layout, origin, scale };
    this.#readHead();
  }

  get loadedBytes() {
    return Math.max(0, Math.min(this.file.received - this.#refetchedBytes, this.reader?.size ?? Infinity));
  }

  get isBusy() {
    return this.#isStale || this.#isReadingHead || this.#underWay.size > 0;
  }

  async opened() {
    while (this.#isReadingHead && !this.#setup)
      await new Promise((resolve) => this.#waitingToOpen.push(resolve));
    if (!this.#setup) throw this.#firstError;
    const {
      description: { sh_degree, meta },
      count,
    } = this.reader;
    return { count, sh_degree, meta, view: placedView(meta, this.#setup.place) };
  }

  async settled() {
    if (!this.#isDisposed) {
      const updated = new Promise((resolve) => this.#waitingToSettle.push(resolve));
      this.#refresh();
      await updated;
    }
    if (this.#firstError) throw this.#firstError;
  }

  retry() {
    this.errors.clear();
    [this.#firstError, this.#hasHeadFailed, this.#mustOpen] = [null, false, true];
    this.#readHead();
    this.#refresh();
  }

  dispose() {
    if (this.#isDisposed) return;
    this.#isDisposed = true;
    this.#firstError ??= new DOMException(`${this.file.name} was disposed of`, "AbortError");
    this.file.close();
    this.#dropAll();
    for (const resolve of this.#waitingToSettle.splice(0)) resolve();
    this.dispatchEvent(new Event("dispose"));
  }

  /** Brings the target up to date for its view, and asks for what it lacks. The last frame took `seconds`. */
  update(target, seconds) {
    const view = this.#isDisposed ? null : target.view();
    if (!view) return;
    this.#target = target;
    const key = [...view.clip, view.height, this.detail, this.budget, target.hasDrawn].join();
    if (this.#isStale || key !== this.#lastView) {
      [this.#isStale, this.#lastView] = [false, key];
      if (this.#setup) {
        this.#upload(performance.now() + Math.max(LEAST_SPARE_MILLISECONDS, 500 * seconds));
        this.#follow(measurer(view, this.#setup.place));
      }
      this.#tell();
    }
    if (!this.isBusy && !this.#awaitsFirstPicture)
      for (const resolve of this.#waitingToSettle.splice(0)) resolve();
  }

  get #awaitsFirstPicture() {
    return !this.#target.hasDrawn && [...this.#drawn].some((block) => this.#held.get(block));
  }

  #follow(measure) {
    const isHeld = (block) => this.#held.has(block);
    const allRoots = this.#roots();
    const roots = chooseRoots(allRoots, measure, this.budget);
    const cut = chooseCut(roots, measure, this, isHeld);
    const families = [...roots.map((root) => [root]), ...[...cut.replaced].map((block) => block.children)];
    this.isLimited = cut.isLimiting || roots.length < allRoots.length;
    this.#draw(drawable(roots, cut.replaced, isHeld));
    this.#evict(families.flat());
    if (this.#mustOpen) return this.#readHead();

    // Until there is a picture, nothing competes for the link with what the first one needs.
    const willDraw = (root) => !this.#failed.has(root) && this.#held.get(root) !== null;
    const isFirstPicture = this.reader.description.tree && !this.#target.hasDrawn && roots.some(willDraw);
    const mayLackRoots = !this.reader.hasWholeIndex && allRoots.length === this.reader.blocks.length;
    if (mayLackRoots || (cut.needsIndex && !isFirstPicture)) this.#readHead();
    for (const family of isFirstPicture ? families.slice(0, roots.length) : families) {
      if (this.#requests >= MOST_REQUESTS || this.#underWay.size >= MOST_BLOCKS_UNDER_WAY) break;
      if (!family.some((block) => this.#failed.has(block))) this.#load(family);
    }
  }

  /** Hands decoded blocks to the target. Those that miss the deadline wait for the next frame. */
  #upload(deadline) {
    while (this.#arrived.length && performance.now() < deadline) {
      const [block, splats] = this.#arrived.shift();
      this.#held.set(block, splats.count ? this.#target.add(splats, this.reader.description.meta) : null);
      this.#underWay.delete(block);
    }
    this.#isStale = this.#arrived.length > 0;
  }

  #roots() {
    const firstChild = this.reader.blocks.findIndex((block) => block.parent);
    return firstChild < 0 ? this.reader.blocks : this.reader.blocks.slice(0, firstChild);
  }

  /** Opens the file if that is still to do, or else reads one more page of its index. */
  async #readHead() {
    if (this.#isReadingHead || this.#hasHeadFailed || this.#isDisposed) return;
    this.#isReadingHead = true;
    try {
      await (this.#mustOpen ? this.#open() : this.reader.readPage());
    } catch (error) {
      this.#hasHeadFailed = true;
      this.#report(error);
    }
    this.#isReadingHead = false;
    for (const resolve of this.#waitingToOpen.splice(0)) resolve();
    this.#refresh();
  }

  /** On a second try the host may have another file. If it has the same, what is held of it is kept. */
  async #open() {
    if (this.#hasTried) this.file.forget();
    this.#hasTried = true;
    const workers = await this.#workers;
    workers.warmUp(1);
    const reader = await this.file.open(await workers.decompress);
    const identity = ({ size, count, description }) => JSON.stringify([size, count, description]);
    if (!this.#setup || identity(reader) !== identity(this.reader)) {
      this.#dropAll();
      this.reader = reader;
      await reader.readPage();
      const { description } = reader;
      const { layout, origin = description.meta.origin, scale } = this.#options;
      const place = { shift: description.meta.origin.map((value, i) => value - origin[i]), factor: scale };
      this.#setup = { description, tables: reader.tables.slice(), layout, place };
    }
    this.#failed.clear();
    this.#mustOpen = false;
    if (this.reader === reader && reader.description.tree) await this.#loadPreview();
  }

  /** The roots, and whatever else came with the first request, whether or not the view needs it. */
  async #loadPreview() {
    const { reader } = this;
    const end = (block) => block.offset + block.size;
    for (let next = 0, count = 0; ; await reader.readPage()) {
      for (const block of reader.blocks.slice(next)) {
        if (block.parent && end(block) > HEAD_BYTES) continue;
        if ((count += block.count) > this.budget) return;
        this.#load([block]);
      }
      next = reader.blocks.length;
      if (reader.hasWholeIndex || !next || end(reader.blocks.at(-1)) >= HEAD_BYTES) return;
    }
  }

  async #load(family) {
    const blocks = family.filter((block) => !this.#held.has(block) && !this.#underWay.has(block));
    if (!blocks.length) return;
    const fail = (block, error) => {
      // A request that a retry has ended is no failure: it is made again.
      if (this.#underWay.delete(block) && error.name !== "AbortError") {
        this.#failed.add(block);
        this.#report(error);
      }
      this.#refresh();
    };
    const decode = async (record, block) => {
      if (this.#fetched.has(block) && !this.file.ignoresRange) this.#refetchedBytes += block.size;
      this.#fetched.add(block);
      const workers = await this.#workers;
      const splats = this.#underWay.has(block) && (await workers.decode(this.#setup, record, block));
      if (this.#underWay.has(block)) this.#arrived.push([block, splats]);
      this.#refresh();
    };
    blocks.forEach((block) => this.#underWay.add(block));
    this.#requests++;
    try {
      const records = await this.reader.readBlocks(blocks);
      blocks.forEach((block, i) => decode(records[i], block).catch((error) => fail(block, error)));
    } catch (error) {
      blocks.forEach((block) => fail(block, error));
    }
    this.#requests--;
    this.#refresh();
  }

  #report(error) {
    const line = `${this.file.name}: ${error.message}`;
    if (this.#isDisposed || this.errors.has(line)) return;
    this.errors.add(line);
    this.#firstError ??= error;
    this.dispatchEvent(Object.assign(new Event("error"), { error, message: line }));
  }

  #tell() {
    this.dispatchEvent(new Event("progress"));
  }

  #refresh() {
    this.#isStale = true;
    this.#tell();
  }

  #draw(blocks) {
    const drawn = new Set(blocks);
    const show = (block, isShown) =>
      this.#held.get(block) && this.#target.show(this.#held.get(block), isShown);
    for (const block of this.#drawn) if (!drawn.has(block)) show(block, false);
    for (const block of drawn) if (!this.#drawn.has(block)) show(block, true);
    this.#drawn = drawn;
    this.drawnCount = blocks.reduce((sum, block) => sum + block.count, 0);
  }

  #evict(needed) {
    for (const block of needed) {
      const handle = this.#held.get(block);
      if (this.#held.delete(block)) this.#held.set(block, handle);
    }
    const kept = new Set(needed);
    let count = [...this.#held.keys()].reduce((sum, block) => sum + block.count, 0);
    for (const block of this.#held.keys()) {
      if (count <= CACHE_RATIO * this.budget || kept.has(block)) break;
      this.#drop(block);
      count -= block.count;
    }
  }

  #drop(block) {
    if (this.#held.get(block)) this.#target.remove(this.#held.get(block));
    this.#held.delete(block);
  }

  #dropAll() {
    const setup = this.#setup;
    if (setup) this.#workers.then((workers) => workers.cancel(setup));
    this.#draw([]);
    for (const block of this.#held.keys()) this.#drop(block);
    this.#underWay.clear();
    [this.#arrived, this.#setup] = [[], null];
  }
}

/** The opening view that the file stores, in the coordinates in which its splats reach the engine; or null. */
function placedView({ settings, origin }, { shift, factor }) {
  const { eye, target, up, fov } = settings?.view ?? {};
  const isPoint = (point) => Array.isArray(point) && point.length === 3 && point.every(Number.isFinite);
  if (!([eye, target, up].every(isPoint) && fov > 0 && fov < 180)) return null;
  const placed = (point) => point.map((value, i) => (value - origin[i] + shift[i]) * factor);
  return { eye: placed(eye), target: placed(target), up, fov };
}
