// Streams one file: fetches what the view needs, keeps it for a while, and says what to draw.

import { chooseCut, chooseRoots, drawable, measurer } from "./cut.js";
import { HEAD_BYTES, RemoteFile } from "./remote.js";
import { SpkReader } from "./spk/reader.js";
import { subtract } from "./vectors.js";
import { WORKERS, Workers } from "./workers.js";

/** More requests at once would slow the most urgent one down. */
const MOST_REQUESTS = 3;
const MOST_BLOCKS_UNDER_WAY = 8 + 2 * WORKERS;
/** Splats held, as a multiple of the budget, above which those that no longer serve are dropped. */
const CACHE_RATIO = 1.5;

export class Stream {
  name;
  file;
  /** The `SpkReader`, once the head of the file has come. */
  reader = null;
  /** One line for each thing that has gone wrong. */
  errors = new Set();
  /** Splats being drawn, and whether the budget holds that number down. */
  drawnCount = 0;
  isLimited = false;
  /** Bytes of the file that have been fetched at least once. */
  get loadedBytes() {
    return Math.min(this.file.received - this.#refetched, this.reader?.size ?? Infinity);
  }
  /** Set when `update` has something new to act on. */
  isStale = true;
  /** Set whenever the figures above change. */
  hasNews = true;

  #frame;
  #zstd;
  #workers;
  #requests = 0;
  #isReadingHead = false;
  #hasHeadFailed = false;
  #refetched = 0;
  #fetched = new WeakSet();
  #underWay = new Set();
  #failed = new Set();
  #arrived = [];
  /** The pane's handle for each block at hand, the least recently needed first. */
  #held = new Map();
  #drawn = new Set();

  /** `zstd` promises what `importChecked` gives. */
  constructor({ name, url }, frame, zstd) {
    this.name = name;
    this.file = new RemoteFile(url, () => (this.hasNews = true));
    this.#frame = frame;
    this.#zstd = zstd;
    this.#readHead();
  }

  get isBusy() {
    return this.isStale || this.#isReadingHead || this.#underWay.size > 0;
  }

  retry() {
    this.errors.clear();
    this.#failed.clear();
    this.#hasHeadFailed = false;
    this.isStale = true;
    if (!this.#workers) this.#readHead();
  }

  /** Brings a pane of the stage up to date for a pose in the world, and asks for what it lacks. */
  update(pane, pose, options, spareMilliseconds) {
    this.isStale = false;
    this.hasNews = true;
    if (!this.#workers) return;
    const { origin } = this.reader.description.meta;
    this.#upload(pane, performance.now() + spareMilliseconds);
    const relative = { ...pose, eye: subtract(pose.eye, origin), target: subtract(pose.target, origin) };
    const measure = measurer(relative, ...pane.size);
    const isHeld = (block) => this.#held.has(block);
    const allRoots = this.#roots();
    const roots = chooseRoots(allRoots, measure, options.budget);
    const cut = chooseCut(roots, measure, options, isHeld);
    const families = [...roots.map((root) => [root]), ...[...cut.replaced].map((block) => block.children)];
    this.isLimited = cut.isLimiting || roots.length < allRoots.length;
    this.#draw(pane, drawable(roots, cut.replaced, isHeld));
    this.#evict(pane, families.flat(), options.budget);

    // Until there is a picture, nothing competes for the link with what the first one needs.
    const willDraw = (root) => !this.#failed.has(root) && this.#held.get(root) !== null;
    const isFirstPicture = this.reader.description.tree && !pane.hasDrawn && roots.some(willDraw);
    if (cut.needsIndex && !isFirstPicture) this.#readHead();
    else if (!this.reader.hasWholeIndex && allRoots.length === this.reader.blocks.length) this.#readHead();
    for (const family of isFirstPicture ? families.slice(0, roots.length) : families) {
      if (this.#requests >= MOST_REQUESTS || this.#underWay.size >= MOST_BLOCKS_UNDER_WAY) break;
      if (!family.some((block) => this.#failed.has(block))) this.#load(family);
    }
  }

  /** Hands decoded blocks to the pane. Those that miss the deadline wait for the next frame. */
  #upload(pane, deadline) {
    const isAntialiased = this.reader.description.meta.mode === "antialiased";
    while (this.#arrived.length && performance.now() < deadline) {
      const [block, columns] = this.#arrived.shift();
      this.#held.set(block, pane.add(columns, isAntialiased));
      this.#underWay.delete(block);
    }
    this.isStale = this.#arrived.length > 0;
  }

  #roots() {
    const firstChild = this.reader.blocks.findIndex((block) => block.parent);
    return firstChild < 0 ? this.reader.blocks : this.reader.blocks.slice(0, firstChild);
  }

  /** Opens the file if that is still to do, and reads one more page of its index. */
  async #readHead() {
    if (this.#isReadingHead || this.#hasHeadFailed) return;
    this.#isReadingHead = true;
    try {
      const zstd = await this.#zstd;
      this.reader ??= await SpkReader.open(
        (at, length) => this.file.read(at, length),
        zstd.module.decompress,
      );
      await this.reader.readPage();
      if (!this.#workers) {
        const { description, tables } = this.reader;
        const place = {
          shift: subtract(description.meta.origin, this.#frame.centre),
          factor: this.#frame.factor,
        };
        this.#workers = new Workers({ description, tables: tables.slice(), zstd: zstd.url, ...place });
        if (description.tree) await this.#loadPreview();
      }
    } catch (error) {
      this.#hasHeadFailed = true;
      this.#report(error);
    }
    this.#isReadingHead = false;
    this.isStale = true;
  }

  /** The roots, and whatever else came with the first request, whether or not the view needs it. */
  async #loadPreview() {
    const { reader } = this;
    const end = (block) => block.offset + block.size;
    for (let next = 0; ; await reader.readPage()) {
      for (const block of reader.blocks.slice(next)) {
        if (!block.parent || end(block) <= HEAD_BYTES) this.#load([block]);
      }
      next = reader.blocks.length;
      if (reader.hasWholeIndex || !next || end(reader.blocks.at(-1)) >= HEAD_BYTES) return;
    }
  }

  async #load(family) {
    const blocks = family.filter((block) => !this.#held.has(block) && !this.#underWay.has(block));
    if (!blocks.length) return;
    const fail = (block, error) => {
      this.#underWay.delete(block);
      this.#failed.add(block);
      this.#report(error);
    };
    const decode = async (record, block) => {
      if (this.#fetched.has(block) && !this.file.ignoresRange) this.#refetched += block.size;
      this.#fetched.add(block);
      this.#arrived.push([block, await this.#workers.decode(record, block)]);
      this.isStale = true;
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
    this.isStale = true;
  }

  #report(error) {
    this.errors.add(`${this.name}: ${error.message}`);
    this.isStale = true;
  }

  #draw(pane, blocks) {
    const drawn = new Set(blocks);
    for (const block of this.#drawn) if (!drawn.has(block)) pane.show(this.#held.get(block), false);
    for (const block of drawn) if (!this.#drawn.has(block)) pane.show(this.#held.get(block), true);
    this.#drawn = drawn;
    this.drawnCount = blocks.reduce((sum, block) => sum + block.count, 0);
  }

  #evict(pane, needed, budget) {
    for (const block of needed) {
      const handle = this.#held.get(block);
      if (this.#held.delete(block)) this.#held.set(block, handle);
    }
    const kept = new Set(needed);
    let count = [...this.#held.keys()].reduce((sum, block) => sum + block.count, 0);
    for (const [block, handle] of this.#held) {
      if (count <= CACHE_RATIO * budget || kept.has(block)) break;
      pane.remove(handle);
      this.#held.delete(block);
      count -= block.count;
    }
  }
}
