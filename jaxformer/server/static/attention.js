// For each sentence: the source words, the target words, and curves weighted by attention.

import { createElement, getElement } from "./dom.js";

const MIN_WEIGHT = 0.05;
const container = getElement("attention");
let redrawFunctions = [];

new ResizeObserver(() => requestAnimationFrame(redrawSentences)).observe(container);

/** Shows `sentences` under `hint`, or hides the section if there is no hint. */
export function showAttention(sentences = [], hint = "") {
  const views = sentences.filter((x) => x.sourceWords.length && x.targetWords.length).map(createView);
  getElement("attention-section").hidden = !hint;
  getElement("attention-hint").textContent = hint;
  container.replaceChildren(...views.map((view) => view.element));
  redrawFunctions = views.map((view) => view.redraw);
  redrawSentences();
}

function redrawSentences() {
  for (const redraw of redrawFunctions) redraw();
}

function createView({ sourceWords, targetWords, weights }) {
  const sources = sourceWords.map((word) => createElement("span", {}, word));
  const targets = targetWords.map((word) => createElement("button", { type: "button" }, word));
  const sourceRow = createElement("div", { className: "words", dir: "auto" }, ...sources);
  const targetRow = createElement("div", { className: "words", dir: "auto" }, ...targets);
  const svg = createSvgElement("svg", { "aria-hidden": true });
  const summary = createElement("p", { className: "hint" });
  const element = createElement("div", { className: "sentence" }, sourceRow, svg, targetRow, summary);
  targetRow.setAttribute("role", "toolbar");
  targetRow.setAttribute("aria-label", "Translated words");
  summary.setAttribute("aria-live", "polite");
  let selectedIndex = 0;

  function redraw() {
    const row = weights[selectedIndex];
    const maxWeight = Math.max(...row);
    sources.forEach((word, index) => word.style.setProperty("--weight", row[index] / maxWeight));
    targets.forEach((word, index) => {
      word.setAttribute("aria-pressed", index === selectedIndex);
      word.tabIndex = index === selectedIndex ? 0 : -1;
    });
    const text = describeWeights(targetWords[selectedIndex], sourceWords, row);
    if (summary.textContent !== text) summary.textContent = text;
    // Curves would cross the text of a sentence that takes several lines.
    const isWrapped = [sources, targets].some((words) => words[0].offsetTop !== words.at(-1).offsetTop);
    element.classList.toggle("wrapped", isWrapped);
    svg.replaceChildren(...(isWrapped ? [] : createCurves(svg, sources, targets, weights, selectedIndex)));
  }

  targets.forEach((word, index) => {
    for (const type of ["pointerenter", "focus", "click"]) {
      word.addEventListener(type, () => {
        selectedIndex = index;
        redraw();
      });
    }
    word.addEventListener("keydown", (event) => {
      const step = targetRow.matches(":dir(rtl)") ? -1 : 1;
      const indices = { ArrowLeft: index - step, ArrowRight: index + step, Home: 0, End: targets.length - 1 };
      if (!(event.key in indices) || event.altKey) return;
      event.preventDefault();
      targets[indices[event.key]]?.focus();
    });
  });
  return { element, redraw };
}

function createCurves(svg, sources, targets, weights, selectedIndex) {
  const height = svg.clientHeight;
  const getCenter = (word) => word.offsetLeft + word.offsetWidth / 2;
  return weights.flatMap((row, targetIndex) =>
    row.flatMap((weight, sourceIndex) => {
      if (weight < MIN_WEIGHT) return [];
      const [start, end] = [getCenter(sources[sourceIndex]), getCenter(targets[targetIndex])];
      return createSvgElement("path", {
        d: `M${start} 2C${start} ${height / 2} ${end} ${height / 2} ${end} ${height - 2}`,
        "stroke-width": 0.5 + 3.5 * weight,
        opacity: targetIndex === selectedIndex ? 0.4 + 0.6 * weight : 0.35 * weight,
      });
    }),
  );
}

function describeWeights(targetWord, sourceWords, row) {
  const ranked = sourceWords.map((word, index) => [word, row[index]]).sort((a, b) => b[1] - a[1]);
  const strongest = ranked.filter(([, weight], rank) => rank === 0 || (rank < 3 && weight >= MIN_WEIGHT));
  const parts = strongest.map(([word, weight]) => `“${word}” ${Math.round(100 * weight)}%`);
  return `“${targetWord}” attended to ${parts.join(", ")}`;
}

function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
