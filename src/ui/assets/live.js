// Keeps a page current. It fetches the page again, and changes only the nodes that differ, so that the scroll position,
// the focus and what the user has typed all stay.

const INTERVAL_MS = 1000;
const STALE_AFTER_MS = 4000;
const PATIENCE_MS = 15000;

/**
 * A node with a key is only ever matched with a node of the same key. So a link never turns into another one.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  const key = node instanceof Element && (node.id || node.getAttribute("data-key") || node.getAttribute("href"));
  return `${node.nodeName} ${key || ""}`;
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 * @returns {void}
 */
function updateAttributes(shown, wanted) {
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // The user decides which parts are unfolded.
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 * @returns {void}
 */
function update(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof Element && wanted instanceof Element)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  updateAttributes(shown, wanted);
  const unused = Map.groupBy(shown.childNodes, keyOf);
  const children = [...wanted.childNodes].map((child) => {
    const match = unused.get(keyOf(child))?.shift();
    if (match) update(match, child);
    return match ?? child;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else shown.insertBefore(child, next);
  }
}

/** @type {string} */
let version = "";

/** @returns {Promise<void>} */
async function refresh() {
  const options = { headers: { "If-None-Match": version }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(location.href, options);
  if (response.status === 304) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [shown, wanted] = [document.getElementById("live"), page.getElementById("live")];
  if (!shown || !wanted) throw new Error(`the server has answered ${response.status}`);
  // A node loses the focus when it is moved.
  const focused = document.activeElement;
  update(shown, wanted);
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
  version = response.headers.get("ETag") ?? "";
}

/** @returns {Promise<void>} */
async function keepCurrent() {
  const root = document.documentElement;
  if (document.hidden) {
    // A hidden page asks for nothing, so it is stale until its first answer.
    root.classList.add("stale");
    document.addEventListener("visibilitychange", keepCurrent, { once: true });
    return;
  }
  const markStale = setTimeout(() => root.classList.add("stale"), STALE_AFTER_MS);
  const isLost = await refresh().then(
    () => false,
    () => true,
  );
  clearTimeout(markStale);
  if (isLost) {
    document.title = "Not live · Fleetcast";
    version = "";
  }
  root.classList.toggle("stale", isLost);
  root.classList.toggle("disconnected", isLost);
  setTimeout(keepCurrent, INTERVAL_MS);
}

// The result of an action is shown once, and not after a reload.
const address = new URL(location.href);
address.searchParams.delete("done");
address.searchParams.delete("hint");
history.replaceState(null, "", address);

// A double click must not send an action twice.
const action = document.querySelector("form[method=post]");
action?.addEventListener("submit", () => action.querySelector("button")?.setAttribute("disabled", ""));

if (document.getElementById("live")) setTimeout(keepCurrent, INTERVAL_MS);
