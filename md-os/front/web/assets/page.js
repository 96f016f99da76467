// Fetches views with the token, keeps them fresh, and posts what their buttons say. The server writes all the HTML.

const STORED = "mdos-token";
const LEAST_PAUSE_MS = 1000;
const TOLD_MS = 8000;
const AT_END_PX = 24;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const view = byId("view");
/** What is on screen: its address, its ETag, and the request or the attempt that it first asked about. */
let shown = { address: "", tag: "", asks: "" };
/** Counts the looks, so that a slow answer never replaces a later one. */
let looks = 0;
let nextLook = 0;
let toldUntil = 0;
/** @type {Map<string, string>} What is wrong with each field of the form, by the field's name. */
let wrongFields = new Map();
/** @type {WeakSet<Element>} The logs in which the reader has scrolled up. The others keep to their end. */
const scrolledUp = new WeakSet();

/**
 * @param {string} path
 * @param {{method?: string, body?: string, headers?: Record<string, string>}} options
 */
function ask(path, options) {
  const token = localStorage.getItem(STORED) ?? "";
  return fetch(path, { ...options, headers: { Authorization: `Bearer ${token}`, ...options.headers } });
}

/** @param {string} message */
function sentence(message) {
  return (message.charAt(0).toUpperCase() + message.slice(1)).replaceAll("`", "");
}

/**
 * @param {string} message
 * @param {boolean} isBad
 */
function tell(message, isBad) {
  const told = byId("told");
  told.textContent = sentence(message);
  told.classList.toggle("bad", isBad);
  clearTimeout(toldUntil);
  if (!isBad) toldUntil = setTimeout(() => (told.textContent = ""), TOLD_MS);
}

/**
 * Gives `old` the children of `fresh`, and keeps each node that is the same, with its focus, selection and typing.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  /** @param {Node} node */
  const key = (node) => (node instanceof Element ? `${node.nodeName} ${node.id} ${node.classList[0]}` : node.nodeName);
  let place = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let kept = place;
    while (kept && key(kept) !== key(wanted)) kept = kept.nextSibling;
    if (!kept) {
      old.insertBefore(wanted, place);
      continue;
    }
    while (place && place !== kept) {
      const gone = place;
      place = place.nextSibling;
      gone.remove();
    }
    place = kept.nextSibling;
    if (kept instanceof Element && wanted instanceof Element) {
      for (const name of new Set([...kept.getAttributeNames(), ...wanted.getAttributeNames()])) {
        const value = wanted.getAttribute(name);
        if (name === "open" || value === kept.getAttribute(name)) continue;
        if (value === null) kept.removeAttribute(name);
        else kept.setAttribute(name, value);
      }
      morph(kept, wanted);
    } else if (kept.nodeValue !== wanted.nodeValue) {
      kept.nodeValue = wanted.nodeValue;
    }
  }
  while (place) {
    const gone = place;
    place = place.nextSibling;
    gone.remove();
  }
}

function markWrongFields() {
  for (const note of view.querySelectorAll(".wrong")) note.remove();
  for (const field of view.querySelectorAll("[name]")) {
    const name = field.getAttribute("name") ?? "";
    const message = wrongFields.get(name);
    field.ariaInvalid = message ? "true" : null;
    if (!message) continue;
    const note = Object.assign(document.createElement("small"), { className: "wrong", textContent: sentence(message) });
    field.closest("label")?.append(note);
  }
}

function scrollLogs() {
  for (const log of view.querySelectorAll(".log")) {
    if (!scrolledUp.has(log)) log.scrollTop = log.scrollHeight;
  }
}

/** @param {string} asks The first word of it says whether it is a request for approval or an unknown outcome. */
function kindOf(asks) {
  return asks.split(" ")[0];
}

/**
 * @param {string} address
 * @param {string} tag
 * @param {string} html
 */
function show(address, tag, html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").body;
  const asks = fresh.querySelector("[data-asks]")?.getAttribute("data-asks") ?? "";
  const isNew = address !== shown.address;
  // Another request must not slip in between the reading and the click.
  const hasChanged = !isNew && asks !== "" && kindOf(asks) === kindOf(shown.asks) && asks !== shown.asks;
  byId("changed").hidden = !hasChanged;
  if (hasChanged) {
    for (const button of view.querySelectorAll("button")) button.disabled = true;
    shown.tag = tag;
    return;
  }
  const hadFocus = view.contains(document.activeElement);
  const isFirst = !view.hasChildNodes();
  if (isNew) view.replaceChildren(...fresh.childNodes);
  else morph(view, fresh);
  if (isNew) wrongFields.clear();
  if (isNew && !isFirst && byId("told").classList.contains("bad")) tell("", false);
  markWrongFields();
  scrollLogs();
  if (isNew && !isFirst) scrollTo(0, history.state?.top ?? 0);
  if (isNew ? !isFirst : hadFocus && !view.contains(document.activeElement)) byId("main").focus({ preventScroll: true });
  shown = { address, tag, asks: isNew ? asks : asks || shown.asks };
  const urgent = Number(view.querySelector("header")?.dataset.urgent);
  document.title = `${urgent ? `(${urgent}) ` : ""}${view.querySelector("h1")?.textContent} · mdos`;
}

async function look() {
  const [own, began, address] = [++looks, performance.now(), location.pathname + location.search];
  clearTimeout(nextLook);
  try {
    const answer = await ask(`/view${address}`, { headers: { "If-None-Match": address === shown.address ? shown.tag : "" } });
    const html = await answer.text();
    if (own !== looks) return;
    byId("door").hidden = answer.status !== 401;
    byId("offline").hidden = answer.ok || [304, 401].includes(answer.status);
    if (answer.status === 401) {
      view.replaceChildren();
      shown.address = "";
      return;
    }
    if (answer.ok) show(address, answer.headers.get("ETag") ?? "", html);
  } catch {
    if (own !== looks) return;
    byId("offline").hidden = false;
  }
  // An open tab takes at most a tenth of a core, and a hidden one, which shows only its title, far less.
  const pause = Math.max(LEAST_PAUSE_MS, 10 * (performance.now() - began));
  nextLook = setTimeout(look, document.hidden ? 30 * pause : pause);
}

/** @param {string} address */
function go(address) {
  history.replaceState({ top: scrollY }, "");
  history.pushState(null, "", address);
  return look();
}

/** @param {string} token */
async function enter(token) {
  const headers = { Authorization: `Bearer ${token.replace(/[^!-~]/g, "")}` };
  const answer = await ask("/session", { method: "POST", headers }).catch(() => null);
  if (answer?.ok) localStorage.setItem(STORED, (await answer.json()).token);
  tell(answer?.status === 401 ? "That is not the token." : "", true);
  await look();
}

/** @param {{message: string, fix?: string}} error */
function describe(error) {
  return [error.message, error.fix].filter(Boolean).join("; ");
}

/**
 * A link cannot carry the token, so the bytes are fetched here and then handed to the browser.
 * @param {HTMLElement} button
 */
async function download(button) {
  try {
    const answer = await ask(button.dataset.download ?? "", {});
    if (!answer.ok) return tell(describe((await answer.json()).error), true);
    const href = URL.createObjectURL(new Blob([await answer.blob()], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: button.dataset.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), TOLD_MS);
  } catch {
    tell("The download broke off.", true);
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLButtonElement} button
 */
async function post(form, button) {
  if (form.ariaBusy || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  const body = JSON.parse(button.dataset.body ?? "{}");
  for (const [name, value] of new FormData(form)) {
    if (value === "") continue;
    if (name.startsWith("params.")) body.params = { ...body.params, [name.slice("params.".length)]: value };
    else body[name] = value;
  }
  form.ariaBusy = "true";
  try {
    const headers = { "Content-Type": "application/json" };
    const answer = await ask(button.dataset.post ?? "", { method: "POST", body: JSON.stringify(body), headers });
    const { message, error, operation } = await answer.json();
    wrongFields = new Map(Object.entries(error?.fields ?? {}).map(([name, cause]) => [`params.${name}`, cause]));
    markWrongFields();
    const firstWrong = form.querySelector("[aria-invalid]");
    if (firstWrong instanceof HTMLElement) firstWrong.focus();
    tell(firstWrong ? "" : answer.ok ? message : describe(error), !answer.ok);
    // The person has answered, so what the operation asks next takes nobody by surprise.
    if (answer.ok && form.closest("[data-asks]")) shown.asks = "";
    await (answer.ok && "follow" in form.dataset ? go(`/operations/${operation}`) : look());
  } catch {
    tell("No answer came. Look whether it was done before you try again.", true);
  }
  form.ariaBusy = null;
}

function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return look();
  history.replaceState(null, "", location.pathname + location.search);
  return enter(token);
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  event.preventDefault();
  if (!(form instanceof HTMLFormElement)) return;
  const field = form.querySelector("input");
  if (submitter instanceof HTMLButtonElement && submitter.dataset.post) {
    post(form, submitter);
  } else if (form.id === "door") {
    enter(field?.value.split("#token=").pop() ?? "");
    form.reset();
  } else {
    const filled = [...new FormData(form)].filter(([, value]) => value !== "");
    go(`?${new URLSearchParams(filled.map(([name, value]) => [name, String(value)]))}`);
  }
});

document.addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest("[data-download]");
  if (button instanceof HTMLElement) return download(button);
  const href = event.target instanceof Element && event.target.closest("a[href]")?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (href === "#main") byId("main")?.focus();
  else go(href);
});

view.addEventListener("input", ({ target }) => {
  if (target instanceof Element && wrongFields.delete(target.getAttribute("name") ?? "")) markWrongFields();
});

// Neither of these two events bubbles, so they are caught on their way down.
view.addEventListener("toggle", scrollLogs, true);
view.addEventListener(
  "scroll",
  ({ target: log }) => {
    if (!(log instanceof Element)) return;
    if (log.scrollHeight - log.scrollTop - log.clientHeight > AT_END_PX) scrolledUp.add(log);
    else scrolledUp.delete(log);
  },
  true,
);

byId("reread").addEventListener("click", () => {
  shown.address = "";
  look();
});
document.addEventListener("visibilitychange", look);
addEventListener("storage", look);
addEventListener("popstate", start);
history.scrollRestoration = "manual";
start();
