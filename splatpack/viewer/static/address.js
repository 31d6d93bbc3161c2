// The view and the options as the fragment of the page's address, so that a link reopens them.

import { length, subtract } from "./vectors.js";

/** The options that are words. The rest are numbers. */
const WORDS = { layout: ["split", "beside", "difference"], mode: ["orbit", "fly"] };

/** `{pose, options}`. What is absent or unusable comes from `home` and `defaults`. */
export function parseAddress(hash, home, defaults) {
  const given = new URLSearchParams(hash.slice(1));
  const numbers = (name, count) => {
    const values = given.get(name)?.split(",").map(parseFloat);
    return values?.length === count && values.every(Number.isFinite) ? values : null;
  };
  const options = { ...defaults };
  for (const name in defaults) {
    if (WORDS[name]?.includes(given.get(name))) options[name] = given.get(name);
    else if (!WORDS[name] && numbers(name, 1)?.[0] >= 0) [options[name]] = numbers(name, 1);
  }

  const [eye, target, up] = ["eye", "target", "up"].map((name) => numbers(name, 3) ?? home[name]);
  const [fov] = numbers("fov", 1) ?? [home.fov];
  const isGiven = ["eye", "target", "up", "fov"].some((name) => given.has(name));
  const isUsable = length(subtract(eye, target)) > 0 && length(up) > 0 && fov > 0 && fov < 180;
  return { pose: isGiven && isUsable ? { eye, target, up, fov } : null, options };
}

export function formatAddress(pose, options, defaults) {
  const fields = Object.entries(options).filter(([name, value]) => value !== defaults[name]);
  if (pose) {
    // Digits are counted from the distance to the target, as survey coordinates are large but close together.
    const digits = Math.ceil(4 - Math.log10(length(subtract(pose.eye, pose.target))));
    const text = (values, places) => values.map((value) => +value.toFixed(Math.max(0, Math.min(places, 60))));
    const { eye, target, up, fov } = pose;
    fields.unshift(["eye", text(eye, digits)], ["target", text(target, digits)], ["up", text(up, 4)]);
    fields.push(["fov", text([fov], 3)]);
  }
  return fields.length ? `#${fields.map((field) => field.join("=")).join("&")}` : "";
}
