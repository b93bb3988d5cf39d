// Building and updating elements. Strings only ever become text nodes, so no text can be markup.

/** An attribute or child that is null, undefined or false is left out. `on…` sets a handler. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * Make `parent` hold `children`, changing only what differs, so that focus, selection and
 * scrolling outlive a poll. An element that may move among its siblings needs a `data-key`.
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, toNodes(children));
  // A keyed row loses focus when it is moved.
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function toNodes(children) {
  return children
    .flat(Infinity)
    .filter(isPresent)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function patchChildren(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, wanted) {
  if (old instanceof Text) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  patchChildren(old, [...wanted.childNodes]);
  return old;
}
