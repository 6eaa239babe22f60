// A row of controls. Each sends its key and its new value to Python.
import { html, reconciler } from "./dom.js";

const MOST_LINES = 16;

const labelled = (tag, kind, ...children) =>
  html(tag, { class: `pm-control pm-${kind}` }, html("span", { class: "pm-label" }), ...children);
const options = (texts) => texts.map((text) => html("option", {}, text));

function slider(item, send, explorer) {
  const output = html("output");
  const input = html("input", { type: "range", oninput: () => send(item.stops?.[input.value] ?? Number(input.value), true) });
  const update = (latest) => {
    const { label, low, high, value, shown } = (item = latest);
    // The thumb is not pulled back to an answer that is already out of date.
    const ahead = document.activeElement === input && explorer.root.ariaBusy === "true";
    Object.assign(input, { ariaLabel: label, ariaValueText: shown, min: low, max: high }, ahead ? {} : { value });
    output.textContent = shown ?? value;
  };
  return { node: labelled("label", "slider", input, output), update };
}

function menu(item, send) {
  const select = html("select", { onchange: () => send(item.options[select.selectedIndex][0]) });
  const update = (latest) => {
    item = latest;
    select.ariaLabel = item.label;
    select.replaceChildren(...options(item.options.map(([, text]) => text)));
    select.selectedIndex = item.options.findIndex(([value]) => value === item.value);
  };
  return { node: labelled("label", "menu", select), update };
}

function words(item, send) {
  const buttons = item.options.map((word) => html("button", { onclick: () => send(word) }, word));
  const group = html("span", { class: "pm-switch", role: "group", "aria-label": item.label }, buttons);
  const update = ({ value }) => buttons.forEach((each) => (each.ariaPressed = each.textContent === value));
  return { node: labelled("span", "words", group), update };
}

function button(item, send) {
  const node = html("button", { onclick: () => send(true) }, item.label);
  return { node, update: ({ enabled }) => (node.disabled = !enabled) };
}

// What is typed stays until Python has another text, even while another tab is open. Until
// it is applied, it is `explorer.unapplied`.
function entry(item, send, explorer) {
  const draft = explorer.drafts.get(item.key);
  let known = draft?.known;
  let sent = null;
  const apply = () => send((sent = input.value));
  const edited = () => {
    input.rows = Math.min(MOST_LINES, input.value.split("\n").length);
    explorer.unapplied = input.value === known ? {} : { [item.key]: input.value };
    explorer.drafts.set(item.key, { known, text: input.value });
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.stopPropagation();
    if (!(event.ctrlKey || event.metaKey || event.shiftKey)) return;
    event.preventDefault();
    apply();
  };
  // For a moment after any key, JupyterLab listens here in order to cancel a new line.
  const onbeforeinput = (event) => event.stopImmediatePropagation();
  const attributes = { spellcheck: "false", wrap: "off", placeholder: item.hint, "aria-label": item.label };
  const input = html("textarea", { ...attributes, onkeydown, onbeforeinput, oninput: edited }, draft?.text);
  const copy = () => {
    input.select();
    navigator.clipboard?.writeText(input.value).catch(() => {});
  };
  const update = ({ value }) => {
    if (value !== known) {
      // The echo of what was sent must not erase what has been typed since.
      if (value !== sent) input.value = value;
      [known, sent] = [value, null];
    }
    edited();
  };
  const buttons = [html("button", { onclick: apply }, "Apply"), html("button", { onclick: copy }, "Copy")];
  return { node: labelled("span", "entry", input, ...buttons), update };
}

// One more `name=number`, which is left out while it has no name.
function optional({ among, first, number }, label) {
  const name = html("select", label, options(["", ...among]));
  const size = html("input", { "aria-label": `number of ${label["aria-label"]}`, type: "number", min: 1, value: number });
  name.value = first;
  const node = html("span", {}, ", ", name, "=", size);
  return Object.defineProperty(node, "value", { get: () => (name.value ? `, ${name.value}=${size.value}` : "") });
}

function builder(item, send, explorer) {
  const form = html("span", { class: "pm-form" });
  const choice = html("select", { "aria-label": "step", onchange: () => fill() });
  const field = (part, k) => {
    const label = { "aria-label": `argument ${k}` };
    if (part.among) return optional(part, label);
    if (Array.isArray(part)) return html("select", label, options(part));
    return html("input", { ...label, type: "number", min: 1, value: part });
  };
  // The menu stands for the name that starts a form.
  const fill = () => {
    let count = 0;
    const parts = (item.forms[choice.value] ?? []).map((part) =>
      typeof part === "string" ? html("span", {}, part.replace(choice.value, "")) : field(part, ++count));
    form.replaceChildren(...parts);
  };
  const text = () => choice.value + [...form.children].map((node) => node.value ?? node.textContent).join("");
  const add = html("button", { onclick: () => explorer.change({ ...explorer.unapplied, [item.key]: text() }) }, item.label);
  let known = null;
  const update = (latest) => {
    if (known === (known = JSON.stringify(latest.forms))) return;
    item = latest;
    choice.replaceChildren(...options(Object.keys(item.forms)));
    add.disabled = !choice.length;
    fill();
  };
  return { node: html("span", { class: "pm-control" }, choice, form, add), update };
}

const KINDS = { slider, menu, switch: words, button, entry, builder };

export function controls(explorer) {
  const node = html("div", { class: "pm-controls" });
  const show = reconciler(node, (item) => item.key, (item) => {
    const send = (value, replaces) => explorer.change({ [item.key]: value }, replaces && item.key);
    const control = KINDS[item.type](item, send, explorer);
    control.node.dataset.key = item.key;
    const update = (latest) => {
      control.node.querySelector(".pm-label")?.replaceChildren(latest.label);
      control.update(latest);
    };
    return { node: control.node, update };
  });
  return { node, update: (part) => show(part.items) };
}
