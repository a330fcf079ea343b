// Translates the text as the user types.

import { createSignalSource, fetchJson, postJson } from "./api.js";
import { showAttention } from "./attention.js";
import { createElement, getElement } from "./dom.js";
import { initFiles } from "./files.js";
import { getLanguageName, getParameters, initLanguages, swapLanguages } from "./settings.js";

// Alternatives to a longer text differ in a few words that are hard to find.
const MAX_ALTERNATIVES_CHARACTERS = 300;
const ATTENTION_HINT = "Point at a translated word, or use the arrow keys, to see the source words it attended to.";

const source = getElement("source");
const translation = getElement("translation");
const renewSignal = createSignalSource();
let settings;
let timer;

/** Aborts the open request at once, so that its answer can never replace a newer one. */
function scheduleTranslation(delay) {
  const signal = renewSignal();
  const characterCount = [...source.value].length;
  const counter = getElement("character-count");
  counter.textContent = `${characterCount.toLocaleString("en")} / ${settings.charLimit.toLocaleString("en")}`;
  counter.classList.toggle("over-limit", characterCount > settings.charLimit);
  clearTimeout(timer);
  if (!source.value.trim()) return showResult({});
  translation.setAttribute("aria-busy", true);
  getElement("status").textContent = "Translating…";
  timer = setTimeout(() => translateText(source.value, characterCount, signal), delay);
}

async function translateText(text, characterCount, signal) {
  let request;
  try {
    request = { ...getParameters(), q: text };
    const result = await postJson("translate", request, signal);
    if (signal.aborted) return;
    showResult(result);
    translation.lang = request.target;
  } catch (error) {
    if (!signal.aborted) showResult({ error: error.message });
    return;
  }
  if (characterCount > settings.attentionCharLimit) {
    const limit = settings.attentionCharLimit.toLocaleString("en");
    return showAttention([], `Attention is shown for texts of up to ${limit} characters.`);
  }
  // These take longer, so they follow in a second request.
  const alternatives = characterCount > MAX_ALTERNATIVES_CHARACTERS ? 0 : settings.alternativesLimit;
  try {
    const details = await postJson("translate", { ...request, alternatives, attention: true }, signal);
    if (signal.aborted) return;
    showAlternatives(details.alternatives ?? []);
    showAttention(details.attention, details.attention.length ? ATTENTION_HINT : "");
  } catch (error) {
    if (!signal.aborted) showAttention([], `Alternatives and attention are unavailable. ${error.message}`);
  }
}

function showResult({ translatedText = "", detectedLanguage, error = "" }) {
  translation.textContent = translatedText;
  translation.setAttribute("aria-busy", false);
  getElement("error").textContent = error;
  getElement("retry").hidden = !error;
  getElement("status").textContent = "";
  getElement("copy").disabled = !translatedText;
  getElement("detected").textContent = detectedLanguage
    ? `Detected: ${getLanguageName(detectedLanguage.language)}`
    : "";
  showAlternatives([]);
  showAttention([], translatedText ? ATTENTION_HINT : "");
}

function showAlternatives(texts) {
  const items = texts.map((text) => {
    const button = createElement("button", { type: "button", dir: "auto", title: "Use this translation" }, text);
    button.addEventListener("click", () => {
      [translation.textContent, button.textContent] = [button.textContent, translation.textContent];
      getElement("status").textContent = "";
    });
    return createElement("li", {}, button);
  });
  getElement("alternatives").replaceChildren(...items);
  getElement("alternatives-section").hidden = !texts.length;
}

async function copyTranslation() {
  let status = "Copied.";
  try {
    await navigator.clipboard.writeText(translation.textContent);
  } catch {
    // Browsers offer the clipboard only on localhost and HTTPS.
    getSelection().selectAllChildren(translation);
    status = "Selected. Press Ctrl+C to copy.";
  }
  getElement("status").textContent = status;
}

async function initPage() {
  let languages;
  [settings, languages] = await Promise.all([fetchJson("frontend/settings"), fetchJson("languages")]);
  initLanguages(languages, settings.language);
  initFiles(settings);
  getElement("key-field").hidden = !settings.keyRequired;
  for (const id of ["source", "glossary", "api-key"]) {
    getElement(id).addEventListener("input", () => scheduleTranslation(settings.frontendTimeout));
  }
  for (const id of ["source-language", "target-language"]) {
    getElement(id).addEventListener("change", () => scheduleTranslation(0));
  }
  getElement("retry").addEventListener("click", () => {
    source.focus();
    scheduleTranslation(0);
  });
  getElement("copy").addEventListener("click", copyTranslation);
  getElement("swap").addEventListener("click", () => {
    swapLanguages();
    const isCurrent = translation.getAttribute("aria-busy") === "false" && translation.textContent;
    if (isCurrent) source.value = translation.textContent;
    scheduleTranslation(0);
  });
  scheduleTranslation(0);
}

initPage().catch((error) => {
  getElement("error").textContent = `${error.message} Then reload this page.`;
});
