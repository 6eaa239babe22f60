// The frame of the explorer: its tabs, its selection, its tooltip, and the requests to Python.
import { controls } from "./controls.js";
import { html, prose, reconciler } from "./dom.js";
import { listing } from "./listing.js";
import { picture } from "./picture.js";

const CLAIM = "data-lm-suppress-shortcuts";
const HINT = "Select an iteration, a thread, an element or a line, and every tab follows it.";

function note() {
  const node = html("p");
  const update = ({ text, tone }) => {
    node.className = `pm-note pm-${tone}`;
    node.role = tone === "error" ? "alert" : null;
    node.replaceChildren(...prose(text));
  };
  return { node, update };
}

function image() {
  const img = html("img", { class: "pm-image" });
  const node = html("div", { class: "pm-scroller" }, img);
  return { node, update: ({ png, text }) => Object.assign(img, { src: `data:image/png;base64,${png}`, alt: text }) };
}

function beside(explorer) {
  const node = html("div", { class: "pm-beside" });
  const show = parts(node, explorer);
  return { node, update: (part) => show(part.parts) };
}

const PARTS = { controls, listing, picture, note, image, beside };
const parts = (node, explorer) => reconciler(node, (part) => part.type, (part) => PARTS[part.type](explorer));

const facts = (lines) =>
  html("div", { class: "pm-facts" }, lines.flatMap(([label, text]) => [html("span", { class: "pm-label" }, label), html("span", {}, text)]));

// One request is under way at a time. Of a slider's changes, or of the questions, only the latest waits.
function connect(model, onBusy, onProgress) {
  const waiting = [];
  let current = null;
  const next = () => {
    if (!current && (current = waiting.shift())) model.send(current.message);
    onBusy([current, ...waiting].some((request) => request?.message.change));
  };
  const receive = (answer) => {
    if (current && answer.progress) onProgress(answer.progress);
    if (!current || answer.id !== current.message.id) return;
    onProgress("");
    current.then?.(answer);
    current = null;
    next();
  };
  model.on("msg:custom", receive);
  const send = (message, replaces, then) => {
    const earlier = waiting.findIndex((request) => replaces && request.replaces === replaces);
    if (earlier >= 0) waiting.splice(earlier, 1);
    waiting.push({ message: { ...message, id: Math.random().toString(36) }, replaces, then });
    next();
  };
  return { send, close: () => model.off("msg:custom", receive) };
}

// JupyterLab, VS Code and Colab each mark their theme. Elsewhere the system's is taken.
function followTheme(root) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const named = vscodeThemeKind ?? document.documentElement.getAttribute("theme");
    const dark = jpThemeLight ? jpThemeLight === "false" : named ? !named.includes("light") : system.matches;
    root.dataset.theme = dark ? "dark" : "light";
  };
  const observer = new MutationObserver(apply);
  for (const node of [document.body, document.documentElement]) observer.observe(node, { attributes: true });
  apply();
  return () => observer.disconnect();
}

export function mount(model, el) {
  const tabs = html("div", { class: "pm-tabs", role: "tablist", "aria-label": "Views" });
  const panel = html("div", { class: "pm-panel", role: "tabpanel" });
  const progress = html("div", { class: "pm-progress", role: "status" });
  const selection = html("div", { "aria-live": "polite" });
  const clear = html("button", { onclick: () => explorer.change({ pick: null }) }, "Deselect");
  const tooltip = html("div", { class: "pm-tooltip", role: "tooltip", hidden: "" });
  // The classes keep MathJax away from dollar signs.
  const root = html(
    "div",
    { class: "polymagic mathjax_ignore tex2jax_ignore" },
    tabs, progress, panel, html("div", { class: "pm-selection" }, selection, clear), tooltip,
  );
  // JupyterLab would take the keys for its own shortcuts, unless the very element with the focus says not to.
  // Saving is left to it.
  const claim = ({ target, key, ctrlKey, metaKey }) =>
    root.contains(target) && ((ctrlKey || metaKey) && key === "s" ? target.removeAttribute(CLAIM) : target.setAttribute(CLAIM, "true"));
  window.addEventListener("keydown", claim, true);
  const python = connect(model, (busy) => root.setAttribute("aria-busy", busy), (text) => (progress.textContent = text));
  let pointed = null;

  const scrollToPair = () => {
    if (root.querySelector("[data-moving]")) return requestAnimationFrame(scrollToPair);
    root.querySelector('.pm-picture [data-kind="ink"]')?.scrollIntoView({ block: "center", inline: "center" });
  };

  const explorer = {
    root,
    unapplied: {},
    drafts: new Map(),
    change: (change, replaces) => python.send({ change }, replaces),
    // Makes a change, and scrolls to the dependence that it selects once the dots have come to rest.
    reveal: (change) => python.send({ change }, null, () => requestAnimationFrame(scrollToPair)),
    // Shows a label at once, and what Python says of the pick when that comes.
    point(pick, label, box) {
      const key = pick && JSON.stringify(pick);
      if (key === pointed) return;
      pointed = key;
      tooltip.hidden = true;
      if (!pick) return;
      const show = (lines) => {
        tooltip.replaceChildren(facts(lines));
        tooltip.hidden = !lines.length;
        const frame = root.getBoundingClientRect();
        tooltip.style.left = `${Math.max(0, Math.min(box.right - frame.left + 8, frame.width - tooltip.offsetWidth - 4))}px`;
        const below = box.bottom - frame.top + 14;
        const fits = below + tooltip.offsetHeight < frame.height;
        tooltip.style.top = `${fits ? below : box.top - frame.top - tooltip.offsetHeight - 14}px`;
      };
      show(label ? [[pick.kind, label]] : []);
      python.send({ describe: pick }, "describe", ({ lines }) => pointed === key && show(lines ?? []));
    },
  };

  const showTabs = reconciler(tabs, ([name]) => name, ([name]) => {
    const node = html("button", { role: "tab", onclick: () => explorer.change({ tab: name }, "tab") }, name);
    const update = ([, open]) => Object.assign(node, { ariaSelected: open, tabIndex: open ? 0 : -1 });
    return { node, update };
  });
  tabs.addEventListener("keydown", (event) => {
    const [all, step] = [[...tabs.children], { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    const other = step && all.at((all.indexOf(event.target) + step) % all.length);
    if (!other) return;
    event.preventDefault();
    other.focus();
    other.click();
  });
  root.addEventListener("keydown", (event) => event.key === "Escape" && !clear.hidden && clear.click());

  const showParts = parts(panel, explorer);
  const show = () => {
    const [page, focused] = [model.get("page"), root.contains(document.activeElement) && document.activeElement];
    explorer.point(null);
    showTabs(page.tabs.map((name) => [name, name === page.tab]));
    panel.ariaLabel = page.tab;
    showParts(page.parts);
    clear.hidden = !page.selection.length;
    selection.replaceChildren(clear.hidden ? html("span", { class: "pm-label" }, HINT) : facts(page.selection));
    // A control loses the focus if it is moved. If it is gone or disabled, the open tab takes over.
    if (focused && (focused.disabled || focused.hidden || !root.contains(document.activeElement))) {
      const remains = focused.isConnected && !focused.disabled && !focused.hidden;
      (remains ? focused : tabs.querySelector('[aria-selected="true"]')).focus({ preventScroll: true });
    }
  };
  const forgetTheme = followTheme(root);
  model.on("change:page", show);
  el.append(root);
  show();
  return () => {
    model.off("change:page", show);
    python.close();
    window.removeEventListener("keydown", claim, true);
    forgetTheme();
  };
}
