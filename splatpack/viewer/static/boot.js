// A classic script, so that it runs, and can say why, where modules cannot be loaded.

/** Promises the `Viewer`, for scripts on the page and for the console. */
window.viewer = import("./main.js").then((module) => module.start());

window.viewer.catch((error) => {
  const element = (id) => document.getElementById(id);
  const isFile = location.protocol === "file:";
  element("error-text").textContent = isFile
    ? "Open this page from a web server, not as a file."
    : error.message;
  element("error").hidden = false;
  element("loading").hidden = element("dismiss").hidden = true;
  element("retry").onclick = () => location.reload();
  for (const part of document.querySelectorAll(".chrome")) part.hidden = true;
});
