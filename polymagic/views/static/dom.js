// Elements are built from nodes and never from markup, so a user's text stays text.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Text whose parts between backticks are code.
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, k) => (k % 2 ? html("code", {}, part) : part));

export const colour = (name) => (name ? `var(--pm-${name})` : "none");

// Keeps the children of a node in step with a list. A child is `{ node, update }`, and lasts while its key
// does, so that a control keeps the focus and a slider its drag.
export function reconciler(parent, keyOf, make) {
  let children = new Map();
  return (items) => {
    const next = new Map();
    for (const item of items) {
      let key = keyOf(item);
      while (next.has(key)) key += "'";
      next.set(key, { child: children.get(key)?.child ?? make(item), item });
    }
    for (const [key, { child }] of children) if (!next.has(key)) child.node.remove();
    children = next;
    [...next.values()].forEach(({ child, item }, k) => {
      if (parent.children[k] !== child.node) parent.insertBefore(child.node, parent.children[k] ?? null);
      child.update(item);
    });
  };
}
