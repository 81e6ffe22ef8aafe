// Routing: the URL's fragment holds the page's name and its filters.
import { renderCameras } from "./cameras.js";
import { clearError, createElement, reportErrors } from "./common.js";
import { renderEvents, renderSpotChecks } from "./queue.js";
import { renderSummary } from "./summary.js";

const PAGES = {
  events: renderEvents,
  "spot-checks": renderSpotChecks,
  summary: renderSummary,
  cameras: renderCameras,
};

let shortcuts = {};

const showPage = reportErrors(async () => {
  const [requested, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(PAGES, requested) ? requested : "events";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  clearError();
  const main = createElement("main");
  document.querySelector("main").replaceWith(main);
  shortcuts = {};
  await PAGES[name](main, new URLSearchParams(query), shortcuts);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const page = Object.keys(PAGES)[Number(event.key) - 1];
  const action = page ? () => (location.hash = page) : shortcuts[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action(event);
  }
});
addEventListener("hashchange", showPage);
showPage();
