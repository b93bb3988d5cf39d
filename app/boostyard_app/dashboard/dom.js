// Building and updating DOM elements. A string child always becomes a text node, so text from the
// API is never interpreted as HTML.

/**
 * Create an element. An attribute whose name starts with `on` sets an event handler. An attribute
 * or child that is null, undefined or false is left out.
 */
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
 * scroll position survive a refresh. An element that may move among its siblings needs a
 * `data-key` attribute, by which it is matched with its old version.
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, toNodes(children));
  // Moving an element, such as a table row that changed places, drops its focus, so restore it.
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
const matchKey = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function toNodes(children) {
  return children
    .flat(Infinity)
    .filter(isPresent)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

/** Give `parent` the `wanted` children, reusing existing nodes that have the same tag and key. */
function patchChildren(parent, wanted) {
  const unused = Map.groupBy([...parent.childNodes], matchKey);
  const nodes = wanted.map((node) => {
    const old = unused.get(matchKey(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...unused.values()].flat()) node.remove();

  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Change the node `old` in place to match `wanted`, and return `old`. */
function patch(old, wanted) {
  if (old instanceof Text) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  // Whether the user has unfolded a `details` is theirs to decide, and not the refresh's.
  if (old instanceof HTMLDetailsElement) wanted.open = old.open;
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  // After a click, a checkbox no longer follows its attribute.
  if (old instanceof HTMLInputElement) old.checked = wanted.checked;
  patchChildren(old, [...wanted.childNodes]);
  return old;
}
