// Elements are built from values, never from markup, so a string is always text.

/** @typedef {Node | string | number | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */
/**
 * Attributes by name. `true` sets an empty one; `false`, `null` and `undefined` set none.
 * `onclick` and the like take a function, and `style` an object of CSS properties.
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown) | Record<string, string | number>>} Attributes
 */

/** The names of the handlers that each element was given. @type {WeakMap<Element, string[]>} */
const handlers = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | null} [attributes]
 * @param {Children} children
 */
export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | null} [attributes]
 * @param {Children} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes | null | undefined} attributes
 * @param {Children} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === "function") {
      // A handler that returned false would cancel its event.
      Reflect.set(element, name, (/** @type {Event} */ event) => void value(event));
      handlers.set(element, [...(handlers.get(element) ?? []), name]);
    } else if (typeof value === "object") {
      for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, String(setting));
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const node of nodesOf(children)) element.appendChild(node);
  return element;
}

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (child === null || child === undefined || child === false || child === "") return [];
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * Makes a parent's content equal to freshly built children, and keeps the elements that it has, so
 * focus, selection, scrolling, typed text and an open <details> survive. An element is replaced
 * instead if its `data-key` differs. A handler should use `event.currentTarget`, because the
 * element that it was built with may be thrown away.
 * @param {Element} parent
 * @param {Children} children
 */
export function patch(parent, ...children) {
  const wanted = nodesOf(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, i) => (i < present.length ? morph(present[i], node) : parent.appendChild(node)));
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/** @param {ChildNode} old @param {Node} fresh */
function morph(old, fresh) {
  if (old instanceof Text && fresh instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (!isStyled(old) || !isStyled(fresh) || old.nodeName !== fresh.nodeName || old.dataset.key !== fresh.dataset.key) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name) || name === "open") continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value; // The security policy forbids the attribute.
    else old.setAttribute(name, value);
  }
  const names = handlers.get(fresh) ?? [];
  for (const name of [...(handlers.get(old) ?? []), ...names]) Reflect.set(old, name, Reflect.get(fresh, name));
  handlers.set(old, names);
  patch(old, [...fresh.childNodes]);
}

/** @param {Node} node @returns {node is HTMLElement | SVGElement} */
function isStyled(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}
