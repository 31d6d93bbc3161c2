// Where two pictures differ.

/** The difference is shown 2³ times as bright, as in the benchmark's report. */
const DOUBLINGS = 3;

/** Draws on `canvas` the difference between the left and the right half of `halves`, another canvas. */
export function drawDifference(canvas, halves) {
  const [width, height] = [halves.width / 2, halves.height];
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.globalCompositeOperation = "copy";
  context.drawImage(halves, 0, 0);
  context.globalCompositeOperation = "difference";
  context.drawImage(halves, -width, 0);
  context.globalCompositeOperation = "lighter";
  for (let doubling = 0; doubling < DOUBLINGS; doubling++) context.drawImage(canvas, 0, 0);
}
