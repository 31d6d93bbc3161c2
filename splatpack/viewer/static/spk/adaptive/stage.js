// The adaptive stage, as docs/spk-adaptive.md specifies it.
// Each loop over the lanes is one of the lines that it marks ►.

import { unzigzag } from "../bytes.js";
import { expect } from "../errors.js";
import { bucket, clamp, pow2 } from "./arithmetic.js";
import { readCells } from "./cells.js";
import { Stream } from "./entropy.js";
import { finisher } from "./finish.js";
import { Lane } from "./lane.js";
import { HIGHER, SURPRISE, readModel } from "./model.js";
import { readPlaces, readTilts, readTwists } from "./pose.js";

const f = Math.fround;
const LANES = 16;
const STREAMS = ["positions", "scales", "rotations", "opacity", "colour", "sh"];
const BUSY_CONTEXTS = 304;
const SH_CONTEXTS = 352;

/** A slot's level is its offset, plus the value of its parent slot if it has one. */
const PARENTS = Int8Array.of(-1, 0, -1, 2, -1, 4, -1, -1, -1, -1, -1, 0, -1, 12, 12, 12, 12, 12, 12);
const OFFSETS = Float32Array.of(1, 0.625, 1.25, 0, 1.25, 0, 0.5, 1, 1.25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);

export function adaptive(stage) {
  expect(Object.keys(stage.starts).length === 6, "the adaptive stage holds all six attributes");
  const model = readModel(stage.tables, stage.widths.sh_rest / 3);
  const finish = finisher(model, stage);
  return (columns, count) => {
    const streams = STREAMS.map((name) => new Stream(columns.get(name, "u1"), model.frequencies));
    const cells = readCells(streams[0], columns.get("root", "u1", 16), count);
    const matrix = new Float32Array(count * stage.width);
    const lanes = Array.from({ length: LANES }, (_, number) => new Lane(model, number));
    const rounds = Math.ceil(count / LANES);
    for (let round = 0; round < rounds; round++) {
      while ((lanes.length - 1) * rounds + round >= count) lanes.pop();
      for (let i = 0; i < lanes.length; i++) lanes[i].begin(i * rounds + round, round, cells);
      readRound(lanes, streams, cells, model);
      for (const lane of lanes) {
        lane.remember(round);
        finish(lane, matrix);
      }
    }
    for (const stream of streams) stream.finish();
    return matrix;
  };
}

function readRound(lanes, [positions, scales, rotations, opacity, colour, sh], cells, model) {
  for (let slot = 0; slot < 6; slot++) readValues(lanes, scales, slot);
  readValues(lanes, positions, 6);
  readValues(lanes, rotations, 7);
  readValues(lanes, rotations, 8);
  readTilts(lanes, rotations);
  readTwists(lanes, rotations);
  readPlaces(lanes, positions, cells);
  readValues(lanes, opacity, 11);
  readValues(lanes, colour, 12);
  for (let channel = 0; channel < 3; channel++) {
    readHigher(lanes, sh, channel, model);
    readValues(lanes, colour, 14 + 2 * channel);
  }
}

function levelOf(lane, slot) {
  const parent = PARENTS[slot];
  return clamp(parent < 0 ? OFFSETS[slot] : f(lane.own[parent] + OFFSETS[slot]), -16, 4);
}

/** Which of 16 tables suits residuals of this spread in steps of this level. */
const tableFor = (spread, level) => bucket(f(f(spread - level) * 2 + 8), 16);

function readValues(lanes, stream, slot) {
  for (const lane of lanes) {
    lane.predict(slot);
    const level = levelOf(lane, slot);
    const residual = unzigzag(stream.number(lane.way, 16 * slot + tableFor(lane.spread, level)));
    const value = clamp(f(lane.mean + f(residual * pow2(level))), -4096, 4096);
    lane.settle(slot, value, Math.abs(f(value - lane.mean)));
  }
}

function readHigher(lanes, stream, channel, { k, sh }) {
  const slot = 13 + 2 * channel;
  for (const lane of lanes) {
    lane.predict(slot);
    lane.level = levelOf(lane, slot);
    const context = BUSY_CONTEXTS + 16 * channel + tableFor(f(lane.spread + 2), lane.level);
    lane.isBusy = k > 0 && stream.number(lane.way, context) > 0;
    lane.own[slot] = lane.own[SURPRISE + slot] = lane.last = lane.beforeLast = 0;
  }
  for (let j = channel * k; j < (channel + 1) * k; j++) {
    let turn = 0;
    for (const lane of lanes) {
      const { own } = lane;
      let residual = 0;
      if (lane.isBusy) {
        const group = (channel ? 3 : 0) + Math.min((lane.last + lane.beforeLast + 1) >> 1, 2);
        const table = tableFor(f(lane.spread + sh[2 * j + 1]), lane.level);
        residual = unzigzag(stream.number(turn++ % 4, SH_CONTEXTS + 16 * group + table));
        lane.beforeLast = lane.last;
        lane.last = Math.abs(residual);
      }
      const change = f(residual * pow2(lane.level));
      own[HIGHER + j] = clamp(f(f(lane.near[HIGHER + j] * sh[2 * j]) + change), -4096, 4096);
      own[slot] += Math.abs(own[HIGHER + j]);
      own[SURPRISE + slot] += Math.abs(change);
    }
  }
  for (const lane of lanes) {
    lane.settle(slot, f(lane.own[slot] / (k || 1)), f(lane.own[SURPRISE + slot] / (k || 1)));
  }
}
