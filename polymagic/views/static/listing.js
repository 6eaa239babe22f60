// Lines of code. Pointing at one lights all that come from the same line of the source.
import { colour, html, prose } from "./dom.js";

function remark({ badges, text, change }, indent, explorer) {
  const words = badges.map(([word, tone]) => html("span", { class: "pm-badge", style: `color: ${colour(tone)}` }, word));
  const action = change ? { title: "Show this dependence", onclick: () => explorer.reveal(change) } : {};
  const reason = html(change ? "button" : "span", { class: "pm-reason", ...action }, prose(text));
  return html("div", { class: "pm-remark", style: `margin-left: min(${Math.min(indent, 16) + 8}ch, 12%)` }, words, reason);
}

function line({ tokens, number, source, remarks = [] }, explorer) {
  const runs = tokens.map(([text, tone]) => (tone === "ink" ? text : html("span", { style: `color: ${colour(tone)}` }, text)));
  const node = html("div", { class: "pm-line", "data-number": number, "data-source": source }, runs);
  return [node, ...remarks.map((each) => remark(each, node.textContent.search(/\S|$/), explorer))];
}

export function listing(explorer) {
  const title = html("div", { class: "pm-title" });
  const lines = html("div", { class: "pm-lines", tabindex: 0, role: "group" });
  let [known, chosen, cursor] = [null, null, null];

  const near = (node) => {
    cursor = node;
    for (const each of explorer.root.querySelectorAll(".pm-line[data-source]")) {
      each.classList.toggle("pm-near", each.dataset.source === node?.dataset.source);
    }
  };
  const reveal = (node) => {
    const top = node.offsetTop - lines.scrollTop;
    if (top < 0 || top > lines.clientHeight - node.offsetHeight) lines.scrollTop = node.offsetTop - lines.clientHeight / 3;
  };
  const select = (node) => node && explorer.change({ line: Number(node.dataset.source) });
  lines.addEventListener("pointerover", (event) => near(event.target.closest("[data-source]")));
  lines.addEventListener("pointerleave", () => near(null));
  lines.addEventListener("click", (event) => getSelection().isCollapsed && select(event.target.closest("[data-source]")));
  lines.addEventListener("keydown", (event) => {
    if (event.target !== lines) return;
    const [linked, step] = [[...lines.querySelectorAll("[data-source]")], { ArrowUp: -1, ArrowDown: 1 }[event.key]];
    if (event.key === "Enter") select(cursor);
    if (!step || !linked.length) return;
    event.preventDefault();
    near(linked[Math.max(0, Math.min(linked.length - 1, linked.indexOf(cursor) + step))]);
    reveal(cursor);
  });

  const update = (part) => {
    title.textContent = lines.ariaLabel = part.title;
    const changed = known !== (known = JSON.stringify(part.lines));
    if (changed) {
      lines.replaceChildren(...part.lines.flatMap((each) => line(each, explorer)));
      lines.scrollTop = 0;
    }
    const own = [...lines.querySelectorAll("[data-source]")].filter((node) =>
      node.classList.toggle("pm-selected", part.selected.includes(Number(node.dataset.source))));
    const moved = chosen !== (chosen = String(part.selected));
    if ((changed || moved) && own.length && !own.includes(cursor)) reveal(own[0]);
  };
  return { node: html("div", { class: "pm-listing" }, title, lines), update };
}
