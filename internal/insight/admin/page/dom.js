// Building and updating elements. Names from Redis only ever become text nodes
// or attribute values; the page's security policy forbids parsing HTML.

const $ = (selector) => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) setAttribute(element, name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // the policy forbids the attribute
  else element.setAttribute(name, value);
}

// h("td.number", {title}, ...children); the attributes are optional.
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), { class: classes.filter(Boolean).join(" ") || undefined, ...attributes }, children);
}

const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show makes a container hold the children. It changes only what differs, so
// focus and selected text survive a refresh.
function show(container, ...children) {
  patchChildren(container, fill(document.createElement("div"), {}, children));
}

function patchChildren(live, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, i) => (live.childNodes[i] ? patch(live.childNodes[i], node) : live.append(node)));
  while (live.childNodes.length > nodes.length) live.lastChild.remove();
}

function patch(live, wanted) {
  if (live.isEqualNode(wanted)) return;
  if (live.nodeName !== wanted.nodeName || live.nodeType === Node.TEXT_NODE) return live.replaceWith(wanted);
  for (const name of live.getAttributeNames()) if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (live.getAttribute(name) !== value) setAttribute(live, name, value);
  patchChildren(live, wanted);
}

const pill = (tone, ...text) => h(`span.pill.${tone}`, ...text);
const keyName = (name) => h("code", h("bdi", name));
const heading = (title, note) => h("h2", title, " ", note && h("small", note));

// columns are [title, class]; rows are lists of cells.
function table(columns, rows) {
  return h("div.scroll", h("table",
    h("thead", h("tr", columns.map(([title, kind = ""]) => h(`th.${kind}`, title)))),
    h("tbody", rows.map((cells) => h("tr", cells.map((cell, i) => h(`td.${columns[i][1] ?? ""}`, cell)))))));
}

// items are {label, note, value, text, tone}, drawn as bars.
function ranking(items, whenEmpty) {
  if (items.length === 0) return h("p.none", whenEmpty);
  const most = Math.max(...items.map((item) => item.value)) || 1;
  return h("ul.ranking", items.map(({ label, note, value, text, tone = "blue" }) => h(`li.${tone}`,
    h("span.label", label, " ", note && h("small", note)),
    h("span.number", text),
    h("span.meter", h("i", { style: `width:${(100 * value / most).toFixed(1)}%` })))));
}

const facts = (pairs) => h("dl.facts", pairs.filter(Boolean).map(([term, value]) => h("div", h("dt", term), h("dd", value))));
