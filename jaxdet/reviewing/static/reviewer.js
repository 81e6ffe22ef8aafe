// A list of cases beside the selected one, with a key for each label.
import {
  clearError, createButton, createElement, createStage, createSvg, fetchJson, formatTime,
  getMediaUrl, reportErrors, sendRequest,
} from "./common.js";

const MAX_REASON_LENGTH = 1000;

export class Reviewer {
  #options;
  #rows = [];
  #index = 0;
  #isLastPage = false;
  #undoStack = [];
  #pending = Promise.resolve();
  #list = createElement("ol", { className: "cases" });
  #media = createElement("div");
  #status = createElement("p", { className: "hint", role: "status" });
  #more = createButton("Load more", "", () => this.#enqueue(() => this.#loadPage()));
  #reason = createElement("input", {
    ariaLabel: "Reason", placeholder: "Reason, optional (R)", maxLength: MAX_REASON_LENGTH,
  });
  element = createElement("div", { className: "reviewer" });

  /** `options` has url, choices, getTitle, emptyText and, optionally, onReview. */
  constructor(options) {
    this.#options = options;
  }

  async start(shortcuts) {
    await this.#loadPage();
    if (!this.#rows.length) {
      this.element.replaceWith(createElement("p", { className: "empty" }, this.#options.emptyText));
      return;
    }
    const actions = [
      ...this.#options.choices.map((x) => [x.text, x.key, () => this.#labelSelected(x.label), x.style]),
      ["Undo", "u", () => this.#undoReview()],
      ["Previous", "k", () => this.#selectRow(this.#index - 1)],
      ["Next", "j", () => this.#selectRow(this.#index + 1)],
    ];
    const buttons = actions.map(([text, key, action, style]) => {
      // Holding a key down moves through the list, and labels only one case.
      shortcuts[key] = (event) => (event.repeat && !"jk".includes(key)) || this.#enqueue(action);
      return createButton(text, key, () => this.#enqueue(action), style);
    });
    Object.assign(shortcuts, { arrowdown: shortcuts.j, arrowup: shortcuts.k, r: () => this.#reason.focus() });
    this.#reason.addEventListener("keydown", ({ key }) => key === "Enter" && this.#reason.blur());
    this.#reason.onchange = () => this.#enqueue(() => this.#saveReason());
    const controls = createElement("div", { className: "actions" }, ...buttons);
    this.element.append(
      createElement("section", { className: "case" }, this.#media, controls, this.#reason, this.#status),
      createElement("aside", {}, this.#list, this.#more),
    );
    await this.#selectRow(this.#rows.findIndex(({ label }) => !label));
  }

  /** Run actions one at a time, so that each key applies to the case that the last one left. */
  #enqueue(action) {
    this.#pending = this.#pending.then(reportErrors(async () => {
      await action();
      clearError();
    }));
  }

  async #loadPage() {
    const last = this.#rows.at(-1);
    const cursor = last ? new URLSearchParams({ after_time: last.time, after_id: last.id }) : "";
    const page = await fetchJson(`${this.#options.url}&${cursor}`);
    for (const row of page.rows) {
      const index = this.#rows.push(row) - 1;
      row.button = createButton("", "", () => this.#enqueue(() => this.#selectRow(index)));
      this.#list.append(createElement("li", {}, row.button));
      this.#renderRow(row);
    }
    this.#isLastPage = this.#more.hidden = page.is_last;
  }

  async #selectRow(index) {
    if (index >= this.#rows.length && !this.#isLastPage) await this.#loadPage();
    this.#rows[this.#index].button.ariaCurrent = null;
    this.#index = Math.max(Math.min(index, this.#rows.length - 1), 0);
    const row = this.#rows[this.#index];
    row.button.ariaCurrent = "true";
    this.#list.scrollTop = row.button.offsetTop - this.#list.clientHeight / 2;
    this.#reason.value = row.note;
    this.#media.replaceChildren(
      createElement("h2", {}, this.#options.getTitle(row), " ", this.#createBadge(row)),
      createElement("p", { className: "hint" }, describeRow(row)),
      createMedia(row),
    );
  }

  async #labelSelected(label) {
    const row = this.#rows[this.#index];
    const previous = { index: this.#index, label: row.label, reason: row.note };
    await this.#saveReview(row, label, this.#reason.value);
    this.#undoStack.push(previous);
    await this.#selectRow(this.#index + 1);
    const isEnd = this.#index === previous.index;
    this.#status.textContent = isEnd ? "Saved. That was the last one." : "Saved.";
  }

  async #saveReason() {
    const row = this.#rows[this.#index];
    if (row.label) await this.#saveReview(row, row.label, this.#reason.value);
  }

  async #undoReview() {
    const previous = this.#undoStack.at(-1);
    if (previous) {
      await this.#saveReview(this.#rows[previous.index], previous.label, previous.reason);
      await this.#selectRow(this.#undoStack.pop().index);
    }
    this.#status.textContent = previous ? "Undone." : "There is nothing to undo.";
  }

  async #saveReview(row, label, reason) {
    const body = JSON.stringify({ label, reason });
    await sendRequest(`/api/reviews/${encodeURIComponent(row.id)}`, { method: "PUT", body });
    this.#renderRow(Object.assign(row, { label, note: reason }));
    await this.#options.onReview?.();
  }

  #renderRow(row) {
    row.button.replaceChildren(
      createElement("b", {}, this.#options.getTitle(row)),
      this.#createBadge(row),
      createElement("small", {}, `${formatTime(row.start)} · ${row.camera}`),
    );
  }

  #createBadge(row) {
    const choice = this.#options.choices.find(({ label }) => label === row.label);
    return choice ? createElement("span", { className: `badge ${choice.style ?? ""}` }, choice.status) : "";
  }
}

function describeRow(row) {
  const duration = row.seconds ? `for ${row.seconds.toFixed(1)} s` : row.end === null && "ongoing";
  return [
    formatTime(row.start), duration, row.camera, row.file !== row.camera && row.file,
    row.zone && `in ${row.zone}`, row.track && `track ${row.track}`,
    row.helmet_registered_to && `helmet registered to ${row.helmet_registered_to}`,
  ].filter(Boolean).join(" · ");
}

function createMedia(row) {
  const elements = [];
  if (row.box) {
    const [x, y, right, bottom] = row.box;
    const outline = createSvg("rect", { x, y, width: right - x, height: bottom - y });
    const stage = createStage(getMediaUrl("frame", row.id), "The frame, with the worker outlined", outline);
    elements.push(stage, createCloseUp(stage.firstChild, row.box));
  } else if (row.has_snapshot) {
    elements.push(createElement("img", { src: getMediaUrl("snapshot", row.id), alt: "The worker" }));
  }
  if (row.has_clip) {
    const options = { controls: true, autoplay: true, muted: true, loop: true, playsInline: true };
    elements.push(createElement("video", { src: getMediaUrl("clip", row.id), ...options }));
  }
  if (!elements.length) return createElement("p", { className: "empty" }, "Its images have expired.");
  return createElement("div", { className: "media" }, ...elements);
}

/** Return a canvas that shows the box's part of `image`, with a margin, once that has loaded. */
function createCloseUp(image, [left, top, right, bottom]) {
  const canvas = createElement("canvas", { width: 300, height: 400, role: "img", ariaLabel: "The worker" });
  image.onload = () => {
    const { naturalWidth, naturalHeight } = image;
    const ratio = canvas.width / canvas.height;
    const height = 1.2 * Math.max((bottom - top) * naturalHeight, ((right - left) * naturalWidth) / ratio);
    const x = ((left + right) * naturalWidth - height * ratio) / 2;
    const y = ((top + bottom) * naturalHeight - height) / 2;
    canvas.getContext("2d").drawImage(image, x, y, height * ratio, height, 0, 0, canvas.width, canvas.height);
  };
  return canvas;
}
