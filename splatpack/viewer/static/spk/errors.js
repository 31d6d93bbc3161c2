/** A file is damaged, cut short, or not one that this decoder can read. The message is one line. */
export class SpkError extends Error {
  name = "SpkError";
}

/** The error for a file of `length` bytes whose preamble states `size`. */
export function cutShort(length, size, bound = "") {
  const [has, needs] = [length, size].map((bytes) => bytes.toLocaleString("en"));
  return new SpkError(`cut short: the file has ${bound}${has} of its ${needs} bytes`);
}

/** Throws unless `condition` holds. `cause` says how the file is damaged. */
export function expect(condition, cause) {
  if (!condition) throw new SpkError(`damaged: ${cause}`);
}
