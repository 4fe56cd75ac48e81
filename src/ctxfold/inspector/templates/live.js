// Keeps a page up to date while its store is written. The pages also work without it.
const PAUSE_MS = 1500;
const status = document.getElementById("status");
let version = status?.dataset.version;
let waiting;

// A part that the reader is using is left alone until they are done with it.
function isInUse(part) {
  const selection = getSelection();
  return (
    part.contains(document.activeElement) ||
    part.querySelector(".pane:hover") ||
    part.querySelector("details[open]:not([data-starts-open])") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

async function text(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

async function update() {
  const newest = await text(status.dataset.address);
  if (newest !== version) {
    waiting = new DOMParser().parseFromString(await text(location.href), "text/html");
    version = newest;
  }
  for (const part of document.querySelectorAll("[data-live]")) {
    // Placing a fresh part takes it out of the waiting page, so each is placed once.
    const fresh = waiting?.getElementById(part.id);
    if (fresh && !isInUse(part)) part.replaceWith(fresh);
  }
}

async function follow() {
  try {
    if (!document.hidden) await update();
    status.textContent = "live";
  } catch {
    status.textContent = "not updating";
  }
  setTimeout(follow, PAUSE_MS);
}

if (status) follow();

// A search of many conversations comes in parts. One that found nothing leads on to the next.
const further = document.getElementById("nothing-yet");
if (further) location.replace(further.href);

// A click on a chart opens the request at that place.
document.addEventListener("click", (event) => {
  const plot = event.target.closest(".plot");
  if (!plot || event.target.closest("a")) return;
  const box = plot.getBoundingClientRect();
  const requests = Number(plot.dataset.requests);
  const form = document.getElementById("go");
  const clicked = Math.round(((event.clientX - box.left) / box.width) * requests);
  form.elements.request.value = Math.min(Math.max(clicked, 1), requests);
  form.submit();
});
