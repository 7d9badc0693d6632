// Makes elements. A profile's text enters the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function button(attributes, text, action) {
  const made = element("button", { type: "button", ...attributes }, text);
  made.addEventListener("click", action);
  return made;
}

/** A list of [name, value], without those that have no value. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  const items = known.flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", {}, value),
  ]);
  return element("dl", { class: "facts" }, ...items);
}

/** Runs the action that `actions` has for a key. The browser keeps its own shortcuts. */
export function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key))
      return;
    if (event.target.matches("input, select")) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

export function showTooltip({ clientX: x, clientY: y }, ...children) {
  const tip = byId("tooltip");
  tip.replaceChildren(...children);
  tip.hidden = false;

  const fitsBelow = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(0, fitsBelow ? y + 18 : y - 10 - tip.offsetHeight)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
