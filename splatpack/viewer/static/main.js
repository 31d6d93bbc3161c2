// Starts the viewer from the settings that splatpack wrote into the page.

import { formatAddress, parseAddress } from "./address.js";
import { importChecked } from "./libraries.js";
import { Panels } from "./panels.js";
import { Stage } from "./stage.js";
import { Stream } from "./stream.js";
import { Frame } from "./vectors.js";
import { Viewer } from "./viewer.js";

const IS_HANDHELD = matchMedia("(pointer: coarse)").matches;

export async function start() {
  const settings = JSON.parse(document.getElementById("settings").textContent);
  const defaults = {
    // Two files are there to be compared, which needs the finest level of both.
    detail: settings.scenes.length > 1 ? 0 : 1,
    budget: settings.budget ?? (IS_HANDHELD ? 1_000_000 : 4_000_000),
    background: 0,
    ui: 1,
    mode: "orbit",
    layout: "split",
    split: 0.5,
  };
  const asked = parseAddress(location.hash, settings.pose, defaults);
  const panels = new Panels(settings.scenes, asked.options.ui);
  const home = panels.clearOfToolbar(settings.pose);
  const frame = new Frame(settings.pose);

  // The first blocks are fetched and decoded while the engine, which is far larger, is on its way.
  const zstd = importChecked(settings.libraries.zstd);
  const streams = settings.scenes.map((scene) => new Stream(scene, frame, zstd));
  const [engine] = await Promise.all([importChecked(settings.libraries.engine), zstd]);
  const stage = new Stage(engine.module, document.getElementById("canvas"), streams.length);

  const viewer = new Viewer(stage, streams, frame, home, asked.options);
  if (asked.pose) viewer.pose = asked.pose;
  panels.attach(viewer);

  let timer;
  viewer.addEventListener("change", () => {
    clearTimeout(timer);
    const address = () => formatAddress(viewer.isHome ? null : viewer.pose, viewer.options, defaults);
    timer = setTimeout(() => history.replaceState(null, "", address() || location.href.split("#")[0]), 300);
  });
  addEventListener("hashchange", () => {
    const { pose, options } = parseAddress(location.hash, settings.pose, defaults);
    viewer.pose = pose ?? home;
    viewer.configure(options);
  });
  return viewer;
}
