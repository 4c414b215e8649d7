// Builds and updates elements. A string only ever becomes a text node, so nothing from a call can be markup.

const SVG_TAGS = new Set(["svg", "path"]);
// Set on the element itself. Anything else is an attribute.
const PROPERTIES = ["onclick", "onchange", "onsubmit", "spec"];
// They would let a caller's text reorder what an approver reads.
const DIRECTION_MARKS = /[\u202a-\u202e\u2066-\u2069]/g;

export function h(name, props, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  if (props?.constructor !== Object) [props, children] = [{}, [props, ...children]];
  for (const [key, value] of Object.entries(props)) {
    if (value == null || value === false) continue;
    if (key === "class") classes.push(value);
    else if (key === "style") Object.assign(element.style, value);
    else if (PROPERTIES.includes(key)) element[key] = value;
    else element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const child of nodes(children)) element.append(child);
  return element;
}

function nodes(children) {
  const spelled = (mark) => `\\u${mark.charCodeAt(0).toString(16)}`;
  return [children]
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(DIRECTION_MARKS, spelled))));
}

/** Makes `parent` hold `children`, and keeps the nodes that can stay, so that focus and selection outlive an update. */
export function patch(parent, children) {
  const wanted = nodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, position) => {
    const old = present[position];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

function update(old, node) {
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const key of PROPERTIES) if (key in node) old[key] = node[key];
  if (!node.spec) patch(old, [...node.childNodes]); // a chart draws its own children
}
