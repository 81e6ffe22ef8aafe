// Each camera's latest frame and state, and the zone editor.
import {
  createButton, createElement, createStage, createSvg, fetchJson, formatTime, getMediaUrl, reportErrors,
} from "./common.js";

const REFRESH_MILLISECONDS = 5000;
const CURSOR_STEP = 0.01;
const ARROW_DIRECTIONS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

export async function renderCameras(main, parameters, shortcuts) {
  const cameras = await fetchJson("/api/cameras");
  const edited = cameras.find(({ name }) => name === parameters.get("edit"));
  if (edited) {
    const { item: items } = await fetchJson("/api/choices");
    main.append(...createZoneEditor(edited, items, shortcuts));
    return;
  }
  const grid = createElement("div", { className: "cameras" }, ...cameras.map(createCard));
  const emptyText = "No camera or video has a frame here yet. The monitor adds one as it runs.";
  main.append(
    createElement("h1", {}, "Cameras"),
    cameras.length ? grid : createElement("p", { className: "empty" }, emptyText),
  );
  const timer = setInterval(reportErrors(async () => {
    if (!grid.isConnected) return clearInterval(timer);
    const current = await fetchJson("/api/cameras");
    if (!grid.matches(":focus-within")) grid.replaceChildren(...current.map(createCard));
  }), REFRESH_MILLISECONDS);
}

function createCameraStage(camera, ...shapes) {
  const zones = Object.entries(camera.zones).map(([name, points]) =>
    createSvg("polygon", { points: points.join(" "), class: "zone" }, createSvg("title", {}, name)),
  );
  const url = `${getMediaUrl("preview", camera.name)}&${new URLSearchParams({ time: camera.frame_time })}`;
  return createStage(url, `The latest frame of ${camera.name}`, ...zones, ...shapes);
}

function createCard(camera) {
  const style = { watching: "primary", recorded: "" }[camera.state] ?? "danger";
  const badge = createElement("span", { className: `badge ${style}` }, camera.state);
  const card = createElement("article", {}, createElement("h2", {}, camera.name, " ", badge));
  if (!camera.frame_time) {
    card.append(createElement("p", { className: "empty" }, "No frame has been kept."));
    return card;
  }
  const href = `#cameras?${new URLSearchParams({ edit: camera.name })}`;
  card.append(
    createCameraStage(camera),
    createElement("p", { className: "hint" }, `Frame of ${formatTime(camera.frame_time)}`),
    createElement("a", { className: "button", href }, "Draw a zone"),
  );
  return card;
}

function createZoneEditor(camera, items, shortcuts) {
  const points = [];
  let cursor = [0.5, 0.5];
  const polygon = createSvg("polygon", {});
  const markers = createSvg("path", { class: "markers" });
  const crosshair = createSvg("path", { class: "crosshair" });
  const stage = createCameraStage(camera, polygon, markers, crosshair);
  const name = createElement("input", { value: "zone", oninput: updateEditor });
  const checkboxes = items.map((value) =>
    createElement("input", { type: "checkbox", value, checked: true, onchange: updateEditor }),
  );
  const output = createElement("textarea", { readOnly: true, rows: 10, ariaLabel: "For the site file" });
  const roundFraction = (value) => Math.round(1000 * Math.min(Math.max(value, 0), 1)) / 1000;

  function updateEditor() {
    polygon.setAttribute("points", points.join(" "));
    markers.setAttribute("d", points.map((point) => `M${point}h0`).join(""));
    crosshair.setAttribute("d", `M${cursor[0]},0V1M0,${cursor[1]}H1`);
    // JSON is YAML, and keeps any name as text.
    const lines = [
      "zones:",
      `  ${JSON.stringify(name.value)}:`,
      camera.is_in_site_file && `    camera: ${JSON.stringify(camera.name)}`,
      `    polygon: ${JSON.stringify(points).replaceAll(",", ", ")}`,
      `    require: ${JSON.stringify(checkboxes.filter((x) => x.checked).map((x) => x.value))}`,
    ];
    output.value = points.length < 3 ? "Add at least three corners." : lines.filter(Boolean).join("\n");
  }

  function addPoint() {
    points.push(cursor);
    updateEditor();
  }

  function removePoint() {
    points.pop();
    updateEditor();
  }

  stage.onclick = ({ clientX, clientY }) => {
    const { left, top, width, height } = stage.getBoundingClientRect();
    cursor = [(clientX - left) / width, (clientY - top) / height].map(roundFraction);
    addPoint();
  };
  for (const [key, direction] of Object.entries(ARROW_DIRECTIONS)) {
    shortcuts[key] = ({ shiftKey }) => {
      const step = CURSOR_STEP * (shiftKey ? 10 : 1);
      cursor = cursor.map((value, axis) => roundFraction(value + step * direction[axis]));
      updateEditor();
    };
  }
  Object.assign(shortcuts, { a: addPoint, u: removePoint });
  updateEditor();
  const copyText = reportErrors(async () => {
    output.select();
    await navigator.clipboard?.writeText(output.value);
  });
  const hint = "Click each corner, or move with the arrow keys. A worker is in a zone if their feet are. " +
    "Paste the result into the site file, and restart the monitor.";
  return [
    createElement("h1", {}, `A zone for ${camera.name}`),
    createElement("p", { className: "hint" }, hint),
    createElement("div", { className: "editor" }, createElement("div", {}, stage), createElement(
      "section",
      {},
      createElement("label", {}, "Name ", name),
      createElement("div", {}, "Require ", ...checkboxes.map((x) => createElement("label", {}, x, `${x.value} `))),
      createElement("div", { className: "actions" }, createButton("Add corner", "a", addPoint),
        createButton("Undo corner", "u", removePoint), createButton("Copy", "", copyText, "primary")),
      output,
    )),
  ];
}
