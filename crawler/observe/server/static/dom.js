// Builds and updates the page. Text only ever becomes text nodes, never markup.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

/** `tag` may carry classes: "td.number.quiet". A child that is false, null, 0 or "" is left out. */
function factory(create) {
  return (tag, ...rest) => {
    const [name, ...classes] = tag.split(".");
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    return build(create(name), { class: classes.join(" ") || null, ...attributes }, rest);
  };
}

export const el = factory((name) => document.createElement(name));
export const svg = factory((name) => document.createElementNS("http://www.w3.org/2000/svg", name));
export const part = (id) => document.getElementById(id);

const keyOf = (node) => node.dataset?.key;

// Changes nodes in place, so that a refresh loses no click, focus or selection. A node with a
// data-key only ever stands for that one thing.
function morph(shown, wanted) {
  const children = [...wanted.childNodes];
  const keys = new Set(children.map(keyOf));
  const keyed = new Map();
  for (const old of [...shown.children].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = shown.firstChild;
  for (const child of children) {
    const isAlike = next && !keyOf(next) && next.nodeName === child.nodeName;
    const old = keyOf(child) ? keyed.get(keyOf(child)) : isAlike && next;
    keyed.delete(keyOf(child));
    if (old && old === next) next = next.nextSibling;
    else if (!keyOf(child) && next && !keyOf(next)) {
      next.replaceWith(child);
      next = child.nextSibling;
    } else shown.insertBefore(old || child, next);
    if (old) update(old, child);
  }
  while (next) {
    const extra = next;
    next = next.nextSibling;
    extra.remove();
  }
}

function update(old, child) {
  if (old.isEqualNode(child)) return;
  if (child.nodeType === Node.TEXT_NODE) return void (old.data = child.data);
  for (const name of old.getAttributeNames()) {
    if (!child.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of child.attributes) old.setAttribute(name, value);
  morph(old, child);
}

export function show(id, ...children) {
  morph(part(id), el("div", children));
}

export const heading = (title, ...aside) => el("header", el("h2", title), el("div.aside", aside));
export const legend = (name, text) => el("span.key", el(`i.${name}`), text);
export const blank = (...text) => el("p.blank", text);
export const command = (text) => el("code.command", text);

/** `columns` are titles. One that starts with ">" is over numbers. */
export function table(name, columns, rows) {
  const titles = columns.map((title) =>
    el(title.startsWith(">") ? "th.number" : "th", { scope: "col" }, title.replace(/^>/, "")));
  return el(`div.scroll.${name}`, el("table", el("thead", el("tr", titles)), el("tbody", rows)));
}

/** A button that changes the page only. `name` is a key of its view's `controls`. */
export const control = (tag, name, value, attributes, ...children) =>
  el(tag, { type: "button", "data-control": name, "data-value": value, ...attributes }, children);
