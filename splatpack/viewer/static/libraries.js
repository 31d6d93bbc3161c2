/**
 * Imports a module that has no imports of its own, once the browser has checked it against its hash.
 * Gives the `module`, and a `url` of the checked bytes that workers can import.
 *
 * An import map can carry hashes too, but workers do not see it.
 */
export async function importChecked({ name, url, integrity }) {
  let code;
  try {
    const response = await fetch(url, { integrity });
    if (!response.ok) throw new Error(`status ${response.status}`);
    code = await response.arrayBuffer();
  } catch (cause) {
    const remedy = "To work offline, give splatpack view a local copy with --assets.";
    throw new Error(`${name} could not be loaded from ${url}, or is not the pinned file.\n${remedy}`, {
      cause,
    });
  }
  const checked = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  return { module: await import(checked), url: checked };
}
