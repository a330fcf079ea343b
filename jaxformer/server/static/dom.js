export const getElement = (id) => document.getElementById(id);

/** Strings among `children` become text nodes, never markup. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
