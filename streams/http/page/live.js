// Keeps the page current by asking for it again and changing what differs. The service renders and escapes
// everything, so no text is ever turned into markup here.

const REST_MS = 2000;
const pulse = document.getElementById("pulse");
let timer, pending;

// Unlike `fetch`, this parses HTML without a string passing through the script.
function request(method, url, responseType) {
  const call = new XMLHttpRequest();
  const done = new Promise((resolve) => call.addEventListener("loadend", resolve));
  call.open(method, url);
  Object.assign(call, { responseType, timeout: 60_000 });
  call.send();
  return { call, done };
}

function report(text, isLost) {
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.classList.toggle("lost", isLost);
}

// Nodes that stay are kept, and with them the focus, the selection and what has been typed.
function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeType !== Node.ELEMENT_NODE || node.nodeName !== wanted.nodeName || node instanceof SVGElement) {
    node.replaceWith(wanted);
    return;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, [...wanted.childNodes]);
}

function patchChildren(parent, wanted) {
  const ids = new Set(wanted.map((child) => child.id).filter(Boolean));
  const named = new Map([...parent.children].filter((child) => ids.has(child.id)).map((child) => [child.id, child]));
  for (const child of [...parent.children]) if (child.id && !ids.has(child.id)) child.remove();
  let place = parent.firstChild;
  const dropPlace = () => {
    const dropped = place;
    place = place.nextSibling;
    dropped.remove();
  };
  for (const child of wanted) {
    const match = child.id ? named.get(child.id) : place && !place.id ? place : null;
    if (!match) {
      if (child.classList?.contains("alert")) child.classList.add("arrived");
      parent.insertBefore(child, place);
      continue;
    }
    while (child.id && place && !place.id) dropPlace();
    if (match === place) place = place.nextSibling;
    else parent.insertBefore(match, place);
    patch(match, child);
  }
  while (place) dropPlace();
}

async function refresh() {
  clearTimeout(timer);
  const earlier = pending;
  const own = (pending = request("GET", location.href, "document"));
  earlier?.call.abort();
  await own.done;
  if (own !== pending) return;
  const wanted = own.call.response?.getElementById("live");
  if (wanted) patch(document.getElementById("live"), wanted);
  report(wanted ? "Live" : own.call.status ? `Not live: error ${own.call.status}` : "Not live: no connection", !wanted);
  if (own.call.status !== 401) schedule();
}

function schedule() {
  const isDrawing = document.querySelector("[aria-busy]") && !pulse.classList.contains("lost");
  if (!document.hidden) timer = setTimeout(refresh, isDrawing ? 200 : REST_MS);
}

async function accept(button) {
  button.disabled = true;
  const { call, done } = request("POST", `v1/alerts/${encodeURIComponent(button.dataset.alert)}/accept`, "json");
  await done;
  if (call.status !== 200) alert(`The alert was not accepted: ${call.response?.error ?? "no connection"}`);
  refresh();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (event.target.dataset.alert) accept(event.target);
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.replaceState(null, "", link.href);
    refresh();
  }
});

document.addEventListener("input", (event) => {
  const url = new URL(location.href);
  url.searchParams.set("search", event.target.value);
  url.searchParams.delete("page");
  history.replaceState(null, "", url);
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refresh());

report("Live", false);
schedule();
