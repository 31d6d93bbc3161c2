// The adaptive stage's tables, and where things lie in a splat's features and the network's signals.

import { expect } from "../errors.js";
import { CONTEXTS, TOKENS, frequencyTables } from "./entropy.js";

export const SLOTS = 19;
export const UNITS = 32;
export const SIGNALS = 82;
export const HEAD = 52;

/** Offsets into a set of features. The slots' values come first. */
export const SURPRISE = SLOTS;
export const TENSOR = SURPRISE + SLOTS;
export const PLACE = TENSOR + 6;
export const HIGHER = PLACE + 3;

/** For each slot, the first of the two signals from the neighbours, and of the two from the splat itself. */
export const NEAR_AT = Uint8Array.of(
  6,
  8,
  10,
  12,
  14,
  16,
  18,
  20,
  22,
  24,
  26,
  50,
  54,
  56,
  58,
  60,
  62,
  64,
  66,
);
export const OWN_AT = Uint8Array.of(
  28,
  30,
  32,
  34,
  36,
  38,
  40,
  42,
  44,
  46,
  48,
  52,
  68,
  70,
  72,
  74,
  76,
  78,
  80,
);

/** `k` is the number of higher SH coefficients in a channel. */
export function readModel(tables, k) {
  const weights = (name, length) => Float32Array.from(tables.get(name, "i1", length), (w) => w / 32);
  const finite = (name, length) => {
    const values = tables.get(name, "f2", length);
    expect(values.every(Number.isFinite), `the table "${name}" is not finite`);
    return values;
  };
  const units = finite("units", SLOTS);
  const isInRange = units.every((unit) => Math.abs(unit) <= 40);
  expect(isInRange, "a slot's unit is out of range");
  return {
    k,
    inputs: weights("inputs", UNITS * SIGNALS),
    heads: weights("heads", SLOTS * 2 * HEAD),
    norms: finite("norms", SIGNALS * 2),
    units,
    sh: finite("sh", 6 * k),
    basis: finite("basis", (k + 1) * (k + 1)),
    frequencies: frequencyTables(tables.get("weights", "u1", CONTEXTS * TOKENS)),
  };
}
