// The cards, the toolbar and the error box. Names and messages go into the page only as text.

import { isForThePage } from "./gestures.js";
import { length, subtract } from "./vectors.js";

const MOST_ERRORS = 3;
/** The share of the picture's shorter side that the opening view gives to a whole object. */
const SUBJECT_SHARE = 0.82;
const GAP_PIXELS = 8;
const element = (id) => document.getElementById(id);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function formatSize(bytes) {
  const power = bytes < 999.5 ? 0 : Math.min(4, Math.floor(Math.log10(bytes / 0.9995) / 3));
  return `${+(bytes / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const outOf = (part, whole, format) =>
  part === whole ? format(whole) : `${format(part)} of ${format(whole)}`;

export class Panels {
  #viewer;
  #scenes;
  #cards;
  #isDismissed = false;

  constructor(scenes, isShown) {
    document.title = `${scenes.map((scene) => scene.name).join(" | ")} · splatpack`;
    document.body.classList.toggle("bare", !isShown);
    this.#scenes = scenes;
    this.#cards = scenes.map(({ name }) => {
      const card = element("card").content.firstElementChild.cloneNode(true);
      card.querySelector("h1").textContent = name;
      card.querySelector(".retry").onclick = () => this.#retry();
      return element("cards").appendChild(card);
    });
  }

  /** `pose`, with a wider field of view if the window is so low that the toolbar would hide the subject. */
  clearOfToolbar(pose) {
    const toolbar = document.querySelector("nav").getBoundingClientRect();
    const room = Math.max(2 * (toolbar.top - GAP_PIXELS) - innerHeight, innerHeight / 3);
    const excess = (SUBJECT_SHARE * Math.min(innerWidth, innerHeight)) / room;
    if (!toolbar.height || !(excess > 1)) return pose;
    return { ...pose, fov: (Math.atan(Math.tan((pose.fov * Math.PI) / 360) * excess) * 360) / Math.PI };
  }

  attach(viewer) {
    this.#viewer = viewer;
    viewer.addEventListener("change", () => this.#showOptions());
    viewer.addEventListener("progress", () => this.#showProgress());
    viewer.addEventListener("firstframe", () => this.#showProgress());
    this.#wireToolbar();
    if (viewer.streams.length > 1) this.#wireDivider();
  }

  #wireToolbar() {
    const viewer = this.#viewer;
    const toggleLayout = (layout) =>
      viewer.configure({ layout: viewer.options.layout === layout ? "split" : layout });
    const actions = {
      orbit: () => viewer.configure({ mode: "orbit" }),
      fly: () => viewer.configure({ mode: "fly" }),
      reset: () => viewer.reset(),
      beside: () => toggleLayout("beside"),
      difference: () => toggleLayout("difference"),
      fullscreen: () =>
        document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
      "show-options": () => this.#toggleSheet("options"),
      "show-help": () => this.#toggleSheet("help"),
      retry: () => this.#retry(),
      dismiss: () => {
        this.#isDismissed = true;
        this.#showProgress();
      },
    };
    for (const [id, action] of Object.entries(actions)) element(id).onclick = action;
    element("fullscreen").hidden = !document.fullscreenEnabled;
    for (const name of ["detail", "budget", "background"]) {
      element(name).onchange = ({ target }) => viewer.configure({ [name]: Number(target.value) });
    }
    element("up").onchange = ({ target: { value } }) => {
      viewer.pose = { up: value ? value.split(",").map(Number) : viewer.home.up };
    };
    element("canvas").addEventListener("pointerdown", () => this.#toggleSheet(null));
    addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#toggleSheet(null);
      if (!isForThePage(event) || event.repeat) return;
      const toggleMode = viewer.options.mode === "fly" ? actions.orbit : actions.fly;
      ({ KeyF: toggleMode, KeyR: actions.reset, KeyH: actions["show-help"] })[event.code]?.();
    });
  }

  #retry() {
    this.#isDismissed = false;
    for (const stream of this.#viewer.streams) if (stream.errors.size) stream.retry();
  }

  #wireDivider() {
    const divider = element("divider");
    const move = (share) =>
      this.#viewer.configure({ split: +Math.max(0.01, Math.min(0.99, share)).toFixed(4) });
    element("beside").hidden = element("difference").hidden = false;
    divider.onpointerdown = (event) => divider.setPointerCapture(event.pointerId);
    divider.onpointermove = (event) =>
      divider.hasPointerCapture(event.pointerId) && move(event.clientX / innerWidth);
    divider.onkeydown = (event) => {
      const step = { ArrowLeft: -0.02, ArrowRight: 0.02 }[event.key];
      if (!step) return;
      move(this.#viewer.options.split + step);
      event.preventDefault();
    };
  }

  #toggleSheet(chosen) {
    for (const id of ["options", "help"]) {
      element(id).hidden = id !== chosen || !element(id).hidden;
      element(`show-${id}`).setAttribute("aria-expanded", !element(id).hidden);
    }
  }

  #showOptions() {
    const { options, pose, streams } = this.#viewer;
    const layout = streams.length > 1 ? options.layout : null;
    for (const id of ["orbit", "fly", "beside", "difference"]) {
      element(id).setAttribute("aria-pressed", id === options.mode || id === layout);
    }
    const isUp = ({ value }) => value === pose.up.map((part) => +part.toFixed(4)).join();
    const isFound = length(subtract(pose.up, this.#viewer.home.up)) < 2e-4;
    element("up").value = isFound ? "" : ([...element("up").options].find(isUp)?.value ?? "another");
    for (const name of ["detail", "budget", "background"]) {
      const [select, value] = [element(name), String(options[name])];
      const isListed = [...select.options].some((option) => option.value === value);
      if (!isListed) select.add(new Option(options[name].toLocaleString("en"), value));
      select.value = value;
    }
    const percent = 100 * (layout === "split" ? Math.min(options.split, 1) : 0.5);
    element("divider").hidden = layout !== "split" && layout !== "beside";
    element("legend").hidden = layout !== "difference";
    element("divider").style.left = `${percent}%`;
    element("divider").setAttribute("aria-valuenow", Math.round(percent));
    element("divider").classList.toggle("fixed", layout === "beside");
  }

  #showProgress() {
    const { streams, firstFrameBytes } = this.#viewer;
    streams.forEach((stream, i) => this.#showCard(this.#cards[i], stream, this.#scenes[i]));
    const errors = streams.flatMap((stream) => [...stream.errors].slice(0, MOST_ERRORS)).join("\n");
    element("error-text").textContent = errors;
    element("error").hidden = errors === "" || this.#isDismissed;
    const isWaiting =
      firstFrameBytes === null && streams.some((stream) => stream.isBusy || stream.drawnCount);
    element("loading").hidden = !isWaiting || errors !== "";
  }

  /** A scene that is served as a copy shows the `size` of its own file, or none if it has no file. */
  #showCard(card, stream, { isCopy, size }) {
    const { reader, loadedBytes } = stream;
    const total = reader?.size ?? stream.file.size;
    const put = (name, text) => Object.assign(card.querySelector(name), { textContent: text, hidden: !text });
    card.classList.toggle("busy", stream.isBusy);
    put(".splats", reader ? `${outOf(stream.drawnCount, reader.count, compact.format)} splats` : "");
    if (isCopy) put(".bytes", size === null ? "" : formatSize(size));
    else put(".bytes", outOf(loadedBytes, total ?? loadedBytes, formatSize));
    put(".remark", remarkOn(stream));
    card.querySelector(".retry").hidden = !(stream.errors.size && this.#isDismissed);
    card.querySelector("progress").value = total ? loadedBytes / total : 0;
  }
}

function remarkOn({ errors, reader, isLimited, file }) {
  if (errors.size) return reader ? "Part of this file could not be read." : "This file could not be read.";
  if (reader?.count === 0) return "This scene has no splats.";
  if (isLimited && !reader.description.tree) {
    return "Only the nearest splats fit the budget. Raise it in the options, or compress with --lod.";
  }
  return file.isRetrying ? "The host is not answering. Trying again." : "";
}
