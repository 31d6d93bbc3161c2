// The cards, the toolbar and the error box. Names and messages go into the page only as text.

import { isForThePage } from "./gestures.js";

const MOST_ERRORS = 3;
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
  #cards;
  #dismissed = "";

  constructor(scenes, isShown) {
    document.title = `${scenes.map((scene) => scene.name).join(" | ")} · splatpack`;
    document.body.classList.toggle("bare", !isShown);
    this.#cards = scenes.map(({ name }) => {
      const card = element("card").content.firstElementChild.cloneNode(true);
      Object.assign(card.querySelector("h1"), { textContent: name, title: name });
      return element("cards").appendChild(card);
    });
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
    const actions = {
      orbit: () => (viewer.isFlying = false),
      fly: () => (viewer.isFlying = true),
      reset: () => {
        viewer.reset();
        element("up").value = "";
      },
      beside: () => viewer.arrange({ isBeside: !viewer.layout.isBeside }),
      fullscreen: () =>
        document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
      "show-options": () => this.#toggleSheet("options"),
      "show-help": () => this.#toggleSheet("help"),
      retry: () => viewer.streams.forEach((stream) => stream.retry()),
      dismiss: () => {
        this.#dismissed = element("error-text").textContent;
        element("error").hidden = true;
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
      const toggleMode = viewer.isFlying ? actions.orbit : actions.fly;
      ({ KeyF: toggleMode, KeyR: actions.reset, KeyH: actions["show-help"] })[event.code]?.();
    });
  }

  #wireDivider() {
    const divider = element("divider");
    const move = (split) => this.#viewer.arrange({ split: Math.max(0.01, Math.min(0.99, split)) });
    divider.hidden = element("beside").hidden = false;
    divider.onpointerdown = (event) => divider.setPointerCapture(event.pointerId);
    divider.onpointermove = (event) =>
      divider.hasPointerCapture(event.pointerId) && move(event.clientX / innerWidth);
    divider.onkeydown = (event) => {
      const step = { ArrowLeft: -0.02, ArrowRight: 0.02 }[event.key];
      if (!step) return;
      move(this.#viewer.layout.split + step);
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
    const { isFlying, layout, options } = this.#viewer;
    const pressed = { orbit: !isFlying, fly: isFlying, beside: layout.isBeside };
    for (const id in pressed) element(id).setAttribute("aria-pressed", pressed[id]);
    for (const name of ["detail", "budget", "background"]) {
      const [select, value] = [element(name), String(options[name])];
      const isListed = [...select.options].some((option) => option.value === value);
      if (!isListed) select.add(new Option(options[name].toLocaleString("en"), value));
      select.value = value;
    }
    const percent = 100 * (layout.isBeside ? 0.5 : layout.split);
    element("divider").style.left = `${percent}%`;
    element("divider").setAttribute("aria-valuenow", Math.round(percent));
    element("divider").classList.toggle("fixed", layout.isBeside);
  }

  #showProgress() {
    const { streams, firstFrameBytes } = this.#viewer;
    streams.forEach((stream, i) => this.#showCard(this.#cards[i], stream));
    const errors = streams.flatMap((stream) => [...stream.errors].slice(0, MOST_ERRORS)).join("\n");
    element("error-text").textContent = errors;
    element("error").hidden = errors === "" || errors === this.#dismissed;
    const isWaiting =
      firstFrameBytes === null && streams.some((stream) => stream.isBusy || stream.drawnCount);
    element("loading").hidden = !isWaiting || errors !== "";
  }

  #showCard(card, stream) {
    const { reader, loadedBytes } = stream;
    const put = (name, text) => Object.assign(card.querySelector(name), { textContent: text, hidden: !text });
    card.classList.toggle("busy", stream.isBusy);
    put(".splats", reader ? `${outOf(stream.drawnCount, reader.count, compact.format)} splats` : "");
    put(".bytes", outOf(loadedBytes, reader?.size ?? loadedBytes, formatSize));
    put(".remark", remarkOn(stream));
    card.querySelector("progress").value = reader ? loadedBytes / reader.size : 0;
  }
}

function remarkOn({ errors, reader, isLimited, file }) {
  if (errors.size) return reader ? "Part of this file could not be read." : "This file could not be read.";
  if (reader?.count === 0) return "This scene has no splats.";
  if (isLimited && !reader.description.tree) {
    return "Only the nearest splats fit the budget. Raise it in the options, or compress with --lod.";
  }
  return file.ignoresRange ? "This host ignores Range, so the file came whole." : "";
}
