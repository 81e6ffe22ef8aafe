// Compliance tables. The server renders them, for this page and for printing alike.
import { createDateControls, createElement, createFilters, createSelect, sendRequest } from "./common.js";

const GROUPINGS = ["day", "shift", "camera", "zone", "item"];

export async function renderSummary(main, parameters) {
  const filters = createFilters("summary", parameters, {
    By: createSelect("by", GROUPINGS.map((name) => [name, name])),
    ...createDateControls(),
  });
  filters.append(
    createElement("a", { className: "button", href: `/api/summary.csv?${parameters}` }, "Export CSV"),
    createElement("a", { className: "button", href: `/api/summary.html?${parameters}`, target: "_blank" }, "Printable page"),
  );
  main.append(createElement("h1", {}, "Summary"), filters);
  const table = await (await sendRequest(`/api/summary.table?${parameters}`)).text();
  main.append(createElement("section", { innerHTML: table })); // escaped by the server's template
}
