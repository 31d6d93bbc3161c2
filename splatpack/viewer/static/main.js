// Starts the viewer from the settings that splatpack wrote into the page.

import { formatAddress, parseAddress } from "./address.js";
import { importChecked } from "./libraries.js";
import { Panels } from "./panels.js";
import { DEFAULT_BUDGET, Stream } from "./spk/streaming/stream.js";
import { Workers, unbundledWorkers } from "./spk/streaming/workers.js";
import { Stage } from "./stage.js";
import { Frame } from "./vectors.js";
import { Viewer } from "./viewer.js";

export async function start() {
  const settings = JSON.parse(document.getElementById("settings").textContent);
  const defaults = {
    // Two files are there to be compared, which needs the finest level of both.
    detail: settings.scenes.length > 1 ? 0 : 1,
    budget: settings.budget ?? DEFAULT_BUDGET,
    background: 0,
    ui: 1,
    mode: settings.mode,
    layout: "split",
    split: 0.5,
  };
  const asked = parseAddress(location.hash, settings.pose, defaults);
  const panels = new Panels(settings.scenes, asked.options.ui);
  const frame = new Frame(settings.pose);

  // The first blocks are fetched and decoded while the engine, which is far larger, is on its way.
  const zstd = importChecked(settings.libraries.zstd);
  const workers = zstd.then(({ module, url }) => new Workers(module, unbundledWorkers(url)));
  const place = { origin: frame.centre, scale: frame.factor };
  const streams = settings.scenes.map(({ url }) => new Stream(url, workers, "playcanvas", place));
  const [engine] = await Promise.all([importChecked(settings.libraries.engine), zstd]);
  const canvas = document.getElementById("canvas");
  const stage = new Stage(engine.module, canvas, streams.length, settings.filterVariance);

  const viewer = new Viewer(stage, streams, frame, panels.clearOfToolbar(settings.pose), asked.options);
  if (asked.pose) viewer.pose = asked.pose;
  panels.attach(viewer);

  let timer;
  viewer.addEventListener("change", () => {
    clearTimeout(timer);
    const address = () => formatAddress(viewer.isHome ? null : viewer.pose, viewer.options, defaults);
    timer = setTimeout(() => history.replaceState(null, "", address() || location.href.split("#")[0]), 300);
  });
  addEventListener("resize", () => {
    viewer.home = panels.clearOfToolbar(settings.pose);
    if (viewer.isHome) viewer.reset();
  });
  addEventListener("hashchange", () => {
    const { pose, options } = parseAddress(location.hash, settings.pose, defaults);
    viewer.pose = pose ?? viewer.home;
    viewer.configure(options);
  });
  return viewer;
}
