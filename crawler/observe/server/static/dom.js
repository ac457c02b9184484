// Builds and updates the page. Text only ever becomes text nodes, never markup.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** `tag` may carry classes: "td.number.quiet". */
function factory(create) {
  return (tag, ...rest) => {
    const [name, ...classes] = tag.split(".");
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    return build(create(name), { class: classes.join(" ") || null, ...attributes }, rest);
  };
}

export const el = factory((name) => document.createElement(name));
export const svg = factory((name) => document.createElementNS("http://www.w3.org/2000/svg", name));

// Changes nodes in place, so that a refresh loses no click, focus or selection.
function morph(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) return shown.append(child);
    if (old.nodeName !== child.nodeName) return old.replaceWith(child);
    if (old.isEqualNode(child)) return;
    if (child.nodeType === Node.TEXT_NODE) return void (old.data = child.data);
    for (const name of old.getAttributeNames()) {
      if (!child.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of child.attributes) old.setAttribute(name, value);
    morph(old, child);
  });
}

export function show(id, ...children) {
  morph(document.getElementById(id), el("div", children));
}

export const count = (number) => number.toLocaleString("en");
export const many = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rate = (number) =>
  number.toLocaleString("en", { maximumFractionDigits: number < 1 ? 2 : number < 100 ? 1 : 0 });
export const clock = (moment) => new Date(moment).toLocaleTimeString("en-GB");

export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${rate(seconds / 3600)} h`;
  return `${rate(seconds / 86400)} days`;
}
