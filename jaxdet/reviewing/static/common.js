// Elements, requests and errors. Text is only ever added as text nodes.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Return an image with an overlay whose coordinates are fractions of it. */
export function createStage(src, alt, ...shapes) {
  const overlay = createSvg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, ...shapes);
  return createElement("div", { className: "stage" }, createElement("img", { src, alt }), overlay);
}

export function createButton(text, key, onclick, className = "") {
  const hint = key && createElement("kbd", { ariaHidden: "true" }, key.toUpperCase());
  return createElement("button", { type: "button", onclick, className }, hint, text);
}

export function createSelect(name, options) {
  const elements = options.map(([value, text]) => createElement("option", { value }, text));
  return createElement("select", { name }, ...elements);
}

/** Return a form of labelled controls that writes their values to the URL's fragment. */
export function createFilters(page, parameters, controls) {
  const form = createElement("form", { className: "filters" });
  for (const [label, control] of Object.entries(controls)) {
    if (parameters.has(control.name)) control.value = parameters.get(control.name);
    form.append(createElement("label", {}, createElement("span", {}, label), control));
  }
  const applyFilters = (event) => {
    event.preventDefault();
    location.hash = `${page}?${new URLSearchParams(new FormData(form))}`;
  };
  // A date that is being typed is valid long before it is complete.
  form.onchange = (event) => /^0/.test(event.target.valueAsDate?.toISOString()) || applyFilters(event);
  form.onsubmit = applyFilters;
  return form;
}

export function createDateControls() {
  return {
    From: createElement("input", { type: "date", name: "first" }),
    To: createElement("input", { type: "date", name: "last" }),
  };
}

export async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server cannot be reached. Is `jaxdet review` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function fetchJson(url) {
  return (await sendRequest(url)).json();
}

export function getMediaUrl(kind, id) {
  return `/media/${kind}?${new URLSearchParams({ id })}`;
}

export function formatTime(isoTime) {
  return `${isoTime.slice(0, 10)} ${isoTime.slice(11, 19)}`;
}

export function clearError() {
  document.querySelector("#error").hidden = true;
}

/** Wrap an async function so that its error is shown at the top of the page. */
export function reportErrors(action) {
  return (...parameters) =>
    action(...parameters).catch((error) => {
      Object.assign(document.querySelector("#error"), { textContent: error.message, hidden: false });
    });
}
