// A picture that answers the pointer and the keys, moves its dots to their new places, and plays its steps.
import { colour, html, svg } from "./dom.js";
import { arrow, mark, shape, swatch } from "./marks.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MORPH_MS = 700;
const QUICK_MS = 90;

// What can be picked has a `start`, a `move` from one of its places in a direction, and for each place a
// `pick`, a `label` and a `box`. This gives it the pointer, a stop of the Tab key, the arrows and Enter.
function pickable(node, places, under, cursor, explorer, onPoint = () => {}) {
  let current = null;
  const point = (place) => {
    current = place ?? current;
    cursor.style.display = place === null ? "none" : "";
    onPoint(place);
    if (place === null) return explorer.point(null);
    const [x, y, width, height] = places.box(place);
    for (const [name, value] of Object.entries({ x, y, width, height })) cursor.setAttribute(name, value);
    explorer.point(places.pick(place), places.label?.(place), cursor.getBoundingClientRect());
  };
  const choose = (place) => place !== null && explorer.change({ pick: places.pick((current = place)) });
  node.addEventListener("pointermove", (event) => point(under(event)));
  node.addEventListener("click", (event) => choose(under(event)));
  node.addEventListener("focus", () => node.matches(":focus-visible") && point(current ?? places.start));
  for (const name of ["pointerleave", "blur"]) node.addEventListener(name, () => point(null));
  node.addEventListener("keydown", (event) => {
    const direction = DIRECTIONS[event.key];
    if (direction) point(places.move(current ?? places.start, direction, event.shiftKey ? 8 : 1));
    else if (event.key === "Enter" || event.key === " ") choose(current ?? places.start);
    else return;
    event.preventDefault();
  });
  const resume = (place) => {
    current = places.has(place) ? place : null;
    node.focus({ preventScroll: true });
  };
  return { node, resume, place: () => current };
}

const focusable = (label) => ({ tabindex: 0, role: "application", "aria-label": `${label}: arrow keys move, and Enter selects` });

function cells(target, cursor, explorer) {
  const [[x, y, width, height], [rows, columns]] = [target.box, target.shape];
  const frame = { x, y, width: width * columns, height: height * rows, fill: "transparent" };
  const node = svg("rect", { class: "pm-target", "data-kind": target.kind, ...frame, ...focusable(target.label) });
  const clamped = (column, row) => [Math.max(0, Math.min(columns - 1, column)), Math.max(0, Math.min(rows - 1, row))];
  const places = {
    start: [0, 0],
    has: (place) => Array.isArray(place) && place[0] < columns && place[1] < rows,
    move: ([column, row], [dx, dy], far) => clamped(column + dx * far, row + dy * far),
    pick: ([column, row]) => ({ kind: target.kind, at: target.at.map((k, d) => k + column * target.across[d] + row * target.down[d]) }),
    box: ([column, row]) => [x + column * width - 1, y + row * height - 1, width + 2, height + 2],
  };
  const under = ({ clientX, clientY }) => {
    const box = node.getBoundingClientRect();
    return clamped(Math.floor(((clientX - box.left) / box.width) * columns), Math.floor(((clientY - box.top) / box.height) * rows));
  };
  return pickable(node, places, under, cursor, explorer);
}

function points(dots, nodes, cursor, explorer, onPoint) {
  const node = svg("g", { class: "pm-dots", ...focusable("the iterations") }, nodes);
  const places = {
    start: Math.max(0, dots.findIndex((dot) => dot.ringed)),
    has: (k) => Number.isInteger(k) && k < dots.length,
    move(k, [dx, dy]) {
      const cost = ({ place }) => {
        const [x, y] = [0, 1].map((d) => place[d] - dots[k].place[d]);
        return x * dx + y * dy > 1 ? x * dx + y * dy + 3 * Math.abs(x * dy - y * dx) : Infinity;
      };
      return dots.reduce((best, dot, other) => (cost(dot) < cost(dots[best]) ? other : best), k);
    },
    pick: (k) => ({ kind: "iteration", at: dots[k].at }),
    label: (k) => dots[k].label,
    box: (k) => [...dots[k].place.map((at) => at - dots[k].size - 4), ...Array(2).fill(2 * dots[k].size + 8)],
  };
  const under = (event) => {
    const k = nodes.indexOf(event.target.closest(".pm-dot"));
    return k < 0 ? null : k;
  };
  return pickable(node, places, under, cursor, explorer, onPoint);
}

// Runs the parallel steps one after another. `show` gets the step, or null for none.
function player(show) {
  let [timer, count] = [null, 0];
  const output = html("output");
  const set = (step) => {
    range.value = step === null ? 0 : step + 1;
    output.textContent = step === null ? `${count} parallel step${count === 1 ? "" : "s"}` : `step ${step + 1} of ${count}`;
    show(step);
  };
  const pause = () => {
    timer = clearInterval(timer);
    button.textContent = "Play";
  };
  const advance = () => {
    const step = Number(range.value);
    if (step >= count || !node.isConnected) pause();
    set(step >= count ? null : step);
  };
  const play = () => {
    button.textContent = "Pause";
    timer = setInterval(advance, Math.max(120, Math.min(700, 8000 / count)));
    advance();
  };
  const button = html("button", { onclick: () => (timer ? pause() : play()) });
  const scrub = () => {
    pause();
    set(range.value > 0 ? range.value - 1 : null);
  };
  const range = html("input", { type: "range", min: 0, "aria-label": "parallel step", oninput: scrub });
  const node = html("span", { class: "pm-control pm-player" }, output, range, button);
  const reset = (steps) => {
    range.max = count = steps;
    node.hidden = !count;
    pause();
    set(null);
  };
  return { node, reset };
}

export function picture(explorer) {
  const canvas = svg("svg", { class: "pm-picture", role: "group" });
  const caption = html("span", { class: "pm-caption" });
  const keys = html("div", { class: "pm-legend" });
  let [dots, arrows, pickers, frame, drawn] = [[], [], [], null, 0];

  const steps = player((step) => {
    canvas.classList.toggle("pm-playing", step !== null);
    for (const dot of dots) {
      dot.node.classList.toggle("pm-later", step !== null && dot.step > step);
      dot.node.classList.toggle("pm-now", dot.step === step);
    }
    for (const each of arrows) each.node.classList.toggle("pm-later", step !== null && dots[each.sink].step > step);
  });
  const near = (k) => {
    canvas.classList.toggle("pm-pointing", k !== null);
    for (const each of arrows) each.node.classList.toggle("pm-near", each.source === k || each.sink === k);
  };

  // Each dot starts from where the same iteration was. Pages that come quickly are of a drag, and go quickly.
  const morph = (before) => {
    const starts = dots.map((dot) => before.get(String(dot.at)) ?? dot.goal);
    const still = matchMedia("(prefers-reduced-motion: reduce)").matches || dots.every((dot, k) => String(starts[k]) === String(dot.goal));
    const began = performance.now();
    const length = began - drawn < 400 ? QUICK_MS : MORPH_MS;
    const draw = () => {
      const time = still ? 1 : Math.min(1, (performance.now() - began) / length);
      const part = time * time * (3 - 2 * time);
      dots.forEach((dot, k) => {
        dot.place = dot.goal.map((end, d) => starts[k][d] + (end - starts[k][d]) * part);
        for (const node of [dot.node, dot.halo]) node?.setAttribute("transform", `translate(${dot.place})`);
      });
      for (const each of arrows) each.put(dots[each.source], dots[each.sink]);
      canvas.toggleAttribute("data-moving", time < 1);
      frame = time < 1 ? requestAnimationFrame(draw) : null;
    };
    cancelAnimationFrame(frame);
    drawn = began;
    draw();
  };

  const update = (part) => {
    const before = new Map(dots.map((dot) => [String(dot.at), dot.place]));
    const focused = pickers.findIndex((each) => each.node === document.activeElement);
    const place = pickers[focused]?.place();
    dots = part.dots.map((dot) => {
      const ring = dot.ringed && svg("circle", { class: "pm-ring", r: dot.size + 5.3, fill: "none", stroke: colour("ink"), "stroke-width": 1.8 });
      const reach = svg("circle", { r: dot.size + 3, fill: "transparent" });
      const node = svg("g", { class: "pm-dot", "data-label": dot.label }, reach, shape(dot), ring);
      const halo = dot.lit ? svg("circle", { class: "pm-halo", r: dot.size + 3, fill: colour("paper"), stroke: colour("lit"), "stroke-width": 3 }) : null;
      return { ...dot, goal: dot.place, node, halo };
    });
    arrows = part.arrows.flatMap((group) =>
      group.ends.map(([source, sink, bend]) => {
        const made = arrow(group, bend);
        made.node.classList.toggle("pm-latent", group.hidden);
        made.node.classList.toggle("pm-faded", group.faded);
        return { ...made, source, sink };
      }));
    const cursor = svg("rect", { class: "pm-cursor", rx: 2, style: "display: none" });
    pickers = part.targets.map((target) => cells(target, cursor, explorer));
    if (dots.length) pickers.push(points(dots, dots.map((dot) => dot.node), cursor, explorer, near));
    canvas.setAttribute("viewBox", `0 0 ${part.width} ${part.height}`);
    // Its text would shrink with it, so where it has no room it scrolls.
    canvas.style.minWidth = `${0.95 * part.width}px`;
    canvas.ariaLabel = part.name;
    canvas.replaceChildren(
      svg("g", {}, part.marks.map(mark)),
      svg("g", {}, dots.map((dot) => dot.halo)),
      svg("g", { class: "pm-arrows" }, arrows.map((each) => each.node)),
      ...pickers.map((each) => each.node),
      cursor,
    );
    keys.replaceChildren(...part.legend.map((key) => html("span", { class: "pm-key" }, swatch(key), key.label)));
    caption.textContent = part.caption;
    near(null);
    steps.reset(Math.max(-1, ...dots.map((dot) => dot.step)) + 1);
    morph(before);
    pickers[focused]?.resume(place);
  };
  const foot = html("figcaption", { class: "pm-foot" }, caption, steps.node);
  return { node: html("figure", { class: "pm-figure" }, html("div", { class: "pm-scroller" }, canvas), keys, foot), update };
}
