// The pages of events and of spot checks: their filters and their choices.
import { createDateControls, createElement, createFilters, createSelect, fetchJson } from "./common.js";
import { Reviewer } from "./reviewer.js";

const EVENT_CHOICES = [
  { key: "c", label: "missing", text: "Confirm", status: "Confirmed", style: "danger" },
  { key: "d", label: "worn", text: "Dismiss: it is worn", status: "Dismissed: worn", style: "primary" },
  { key: "p", label: "not a person", text: "Not a person", status: "Dismissed: not a person" },
  { key: "n", label: "not required", text: "Not required", status: "Dismissed: not required" },
  { key: "x", label: "unclear", text: "Cannot tell", status: "Dismissed: unclear" },
];
const SPOT_CHECK_CHOICES = [
  { key: "w", label: "worn", text: "Worn", status: "Worn", style: "primary" },
  { key: "m", label: "missing", text: "Missing", status: "Missing", style: "danger" },
  { key: "p", label: "not a person", text: "Not a person", status: "Not a person" },
  { key: "x", label: "unclear", text: "Cannot tell", status: "Unclear" },
];

export async function renderEvents(main, parameters, shortcuts) {
  const states = ["unreviewed", "confirmed", "dismissed"];
  const filters = await createQueueFilters("events", parameters, states, {
    Worker: createElement("input", { name: "worker", placeholder: "track or name", size: 12 }),
  });
  const reviewer = new Reviewer({
    url: `/api/events?${parameters}`,
    choices: EVENT_CHOICES,
    getTitle: (row) => `No ${row.item}`,
    emptyText: hasFilter(parameters)
      ? "No event matches these filters."
      : "No violation has been found. Spot checks show whether any are being missed.",
  });
  main.append(createElement("h1", {}, "Events"), filters, reviewer.element);
  await reviewer.start(shortcuts);
}

export async function renderSpotChecks(main, parameters, shortcuts) {
  const filters = await createQueueFilters("spot-checks", parameters, ["unreviewed", "reviewed"], {
    Sample: createSelect("kind", [["", "random"], ["uncertain", "uncertain"]]),
  });
  const rates = createElement("section");
  const updateRates = async () => rates.replaceChildren(...createRates(await fetchJson("/api/error-rates")));
  const reviewer = new Reviewer({
    url: `/api/spot-checks?${parameters}`,
    choices: SPOT_CHECK_CHOICES,
    getTitle: (row) => `${row.item}: called ${row.verdict}`,
    emptyText: hasFilter(parameters)
      ? "No spot check matches these filters."
      : "There are no spot checks yet. The monitor collects them as it sees workers.",
    onReview: updateRates,
  });
  main.append(createElement("h1", {}, "Spot checks"), filters, reviewer.element, rates);
  await Promise.all([reviewer.start(shortcuts), updateRates()]);
}

function hasFilter(parameters) {
  return parameters.values().some(Boolean);
}

async function createQueueFilters(page, parameters, states, controls) {
  const choices = await fetchJson("/api/choices");
  const createChoice = (name, values) => createSelect(name, [["", "all"], ...values.map((x) => [x, x])]);
  const form = createFilters(page, parameters, {
    State: createChoice("state", states),
    Camera: createChoice("camera", choices.camera),
    Zone: createChoice("zone", choices.zone),
    Item: createChoice("item", choices.item),
    ...controls,
    ...createDateControls(),
  });
  const open = hasFilter(parameters) || matchMedia("(min-width: 50rem)").matches;
  return createElement("details", { open }, createElement("summary", {}, "Filters"), form);
}

function createRates(rates) {
  const heading = createElement("h2", {}, "Estimated error rates");
  if (!rates.length) {
    return [heading, createElement("p", { className: "hint" }, "Review some random spot checks to estimate them.")];
  }
  const formatPercentage = (fraction) => `${(100 * fraction).toFixed(0)}%`;
  const createRow = (tag, cells) => createElement("tr", {}, ...cells.map((x) => createElement(tag, {}, x)));
  const rows = rates.map((rate) =>
    createRow("td", [
      rate.camera,
      rate.verdict === "worn" ? "Called worn, but was not" : "Called unobservable, but was missing",
      `${formatPercentage(rate.errors / rate.reviewed)} (${rate.errors} of ${rate.reviewed})`,
      `${formatPercentage(rate.low)} to ${formatPercentage(rate.high)}`,
    ]),
  );
  const table = createElement("table", {}, createRow("th", ["Camera", "Error", "Rate", "95% interval"]), ...rows);
  return [heading, createElement("div", { className: "scrolling" }, table)];
}
