// Charts, drawn as SVG at the size of their card.

const MARGIN = { top: 8, right: 2, bottom: 20, left: 46 };

function frame(card) {
  const plot = card.querySelector(".plot");
  const [width, height] = [plot.clientWidth, plot.clientHeight];
  return {
    left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom,
    draw: (...shapes) => show(plot, svg("svg", { width, height, role: "img", "aria-label": card.querySelector("h2").textContent }, shapes)),
  };
}

const gridLine = (box, y, label) => [
  svg("line", { class: "grid", x1: box.left, x2: box.right, y1: Math.round(y) + 0.5, y2: Math.round(y) + 0.5 }),
  svg("text", { x: box.left - 7, y: y + 4, "text-anchor": "end" }, label),
];
const axisLabel = (box, x, anchor, label) => svg("text", { x, y: box.bottom + 16, "text-anchor": anchor }, label);
const placeholder = (box, text) => svg("text", { x: (box.left + box.right) / 2, y: (box.top + box.bottom) / 2 - 14, "text-anchor": "middle" }, text);
const legendItem = (tone, label, value) => h(`span.dot.${tone}`, label, " ", h("b", value));

// roundUp returns a top for an axis whose half is round too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.999);
}

// timeChart draws series, each {field, label, tone}, of points {time, ...}.
// The legend gives the values under the pointer, or else the latest.
function timeChart(card, points, { series, format, least }) {
  const box = frame(card);
  const end = points.at(-1)?.time ?? 0;
  const span = Math.max(30, end - (points[0]?.time ?? 0));
  const top = roundUp(Math.max(least, ...points.flatMap((p) => series.map((s) => p[s.field] ?? 0))));
  const x = (p) => box.right - ((end - p.time) / span) * (box.right - box.left);
  const y = (value) => box.bottom - (value / top) * (box.bottom - box.top);

  const shapes = series.flatMap(({ field, tone }) => runs(points, field).map((run) => {
    const line = run.map((p) => `${x(p).toFixed(1)},${y(p[field]).toFixed(1)}`).join("L");
    return svg("g", { class: tone },
      svg("path", { class: "area", d: `M${x(run[0])},${box.bottom}L${line}V${box.bottom}z` }),
      svg("path", { class: "line", d: `M${line}h0` }));
  }));

  const pointer = Number(card.dataset.pointer);
  const hovered = pointer && points.length > 0 && points.reduce((a, b) => (Math.abs(x(a) - pointer) < Math.abs(x(b) - pointer) ? a : b));
  const current = hovered || points.at(-1);
  box.draw(
    [0, top / 2, top].map((value) => gridLine(box, y(value), format(value))),
    axisLabel(box, box.left, "start", `${period(span)} ago`),
    axisLabel(box, box.right, "end", hovered ? `${period(end - hovered.time)} ago` : "now"),
    shapes.length > 0 ? shapes.reverse() : placeholder(box, points.length > 0 ? "No traffic" : "Measuring…"),
    hovered && svg("line", { class: "cursor", x1: x(hovered), x2: x(hovered), y1: box.top, y2: box.bottom }));
  show(card.querySelector(".legend"),
    series.map(({ field, label, tone }) => legendItem(tone, label, current?.[field] === undefined ? "–" : format(current[field]))));
}

// runs splits points into stretches that have a value.
function runs(points, field) {
  const stretches = [[]];
  for (const p of points) {
    if (p[field] === undefined) stretches.push([]);
    else stretches.at(-1).push(p);
  }
  return stretches.filter((run) => run.length > 0);
}

// sizeChart draws counts, of which the i-th is of replies under 2^i bytes.
function sizeChart(card, counts, bigBytes) {
  const FIRST = 3;
  const box = frame(card);
  const columns = counts.slice(FIRST, Math.max(counts.findLastIndex(Boolean), 22) + 1);
  columns[0] += sum(counts.slice(0, FIRST));
  const decades = 2 * Math.ceil(Math.log10(Math.max(...columns, 100)) / 2);
  const step = (box.right - box.left) / columns.length;
  const y = (count) => box.bottom - ((Math.log10(count) + 0.5) / (decades + 0.5)) * (box.bottom - box.top);
  const from = (i) => (i === 0 ? 0 : 2 ** (i + FIRST - 1));
  const range = (i) => `${size(from(i))} to ${size(2 ** (i + FIRST))}`;
  const isBig = (i) => from(i) >= bigBytes;
  const total = sum(columns);

  box.draw(
    [0, decades / 2, decades].map((power) => gridLine(box, y(10 ** power), compact(10 ** power))),
    columns.map((count, i) => count > 0 && svg("rect", {
      class: `column ${isBig(i) ? "amber" : "blue"}`, x: box.left + i * step + 1, width: Math.max(step - 2, 1), y: y(count), height: box.bottom - y(count), rx: 1.5,
    })),
    columns.map((_, i) => (i + FIRST) % 5 === 1 && axisLabel(box, box.left + i * step, "middle", size(from(i)))),
    total === 0 && placeholder(box, "No replies yet"));

  const hovered = Math.floor((Number(card.dataset.pointer) - box.left) / step);
  const firstBig = columns.findIndex((_, i) => isBig(i));
  show(card.querySelector(".legend"), hovered in columns
    ? legendItem(isBig(hovered) ? "amber" : "blue", range(hovered), whole(columns[hovered]))
    : [legendItem("blue", "replies", compact(total)), firstBig > 0 && legendItem("amber", `from ${size(from(firstBig))}`, compact(sum(columns.slice(firstBig))))]);
}

function followPointer(card, redraw) {
  const plot = card.querySelector(".plot");
  plot.addEventListener("pointermove", (event) => {
    card.dataset.pointer = event.clientX - plot.getBoundingClientRect().left;
    redraw();
  });
  plot.addEventListener("pointerleave", () => {
    delete card.dataset.pointer;
    redraw();
  });
}
