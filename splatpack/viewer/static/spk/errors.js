/** A file is damaged, cut short, or not one that this decoder can read. The message is one line. */
export class SpkError extends Error {
  name = "SpkError";
}

/** Throws unless `condition` holds. `cause` says how the file is damaged. */
export function expect(condition, cause) {
  if (!condition) throw new SpkError(`damaged: ${cause}`);
}
