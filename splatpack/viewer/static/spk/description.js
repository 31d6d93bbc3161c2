// The description: what a file's scene is like, and which stages hold it.

import { Cursor } from "./bytes.js";
import { isColumnType, readColumns } from "./columns.js";
import { SpkError, expect } from "./errors.js";

const MOST_BYTES = 16 << 20;

/** Higher SH coefficients in each colour channel, by degree. */
export const SH_COEFFICIENTS = [0, 3, 8, 15, 24];

/** The number of values that a splat has in each attribute. */
export function attributeWidths(shDegree) {
  const shRest = 3 * SH_COEFFICIENTS[shDegree];
  return { positions: 3, log_scales: 3, rotations: 4, opacities: 1, sh_dc: 3, sh_rest: shRest };
}

/** The description's JSON, checked, with `meta.mode` and `meta.origin` filled in. */
export function parseDescription(payload, decompress) {
  const [columns] = readColumns(new Cursor(payload), [[["json", "u1"]]], MOST_BYTES, decompress);
  let found;
  try {
    found = JSON.parse(new TextDecoder().decode(columns.get("json", "u1")));
  } catch (cause) {
    throw new SpkError("damaged: the description is not JSON", { cause });
  }
  expect([0, 1, 2, 3, 4].includes(found?.sh_degree), "the SH degree is not from 0 to 4");
  const { stages, extras = [] } = found;
  const meta = { mode: "default", origin: [0, 0, 0], ...found.meta };
  expect(isListOf(meta.origin, Number.isFinite) && meta.origin.length === 3, "the origin is not a point");
  expect(isListOf(extras, isColumn) && isListOf(stages, isStage), "the stages or extras are malformed");
  const held = stages.flatMap((stage) => stage.attributes).sort();
  const wanted = [...Object.keys(attributeWidths(0)), ...(extras.length ? ["extras"] : [])].sort();
  expect(JSON.stringify(held) === JSON.stringify(wanted), "the stages do not hold each attribute once");
  return { ...found, meta, extras };
}

const isListOf = (value, isItem) => Array.isArray(value) && value.every(isItem);

const isColumn = (column) => typeof column?.[0] === "string" && isColumnType(column[1]);

const isStage = (stage) =>
  typeof stage?.id === "string" &&
  isListOf(
    stage.attributes,
    (name) => typeof name === "string" && (name === "extras") === (stage.id === "extras"),
  ) &&
  isListOf(stage.columns, isColumn) &&
  isListOf(stage.tables, isColumn);
