// The controls that text and files share: the languages, the glossary and the API key.

import { getElement } from "./dom.js";

const source = getElement("source-language");
const target = getElement("target-language");
let languages = new Map();

export const getLanguageName = (code) => languages.get(code)?.name ?? code;

export function initLanguages(list, defaults) {
  languages = new Map(list.map((language) => [language.code, language]));
  const sources = list.filter(({ targets }) => targets.length).map(({ code }) => code);
  source.replaceChildren(new Option("Detect language", "auto"), ...createOptions(sources));
  selectDirection(defaults.source.code, defaults.target.code);
  source.addEventListener("change", () => selectDirection(source.value, target.value));
  target.addEventListener("change", () => selectDirection(source.value, target.value));
}

export function swapLanguages() {
  selectDirection(target.value, source.value);
}

/** Returns the parameters of a request. Throws if the glossary is malformed. */
export function getParameters() {
  const glossary = parseGlossary(getElement("glossary").value);
  return { source: source.value, target: target.value, glossary, api_key: getElement("api-key").value.trim() };
}

function selectDirection(sourceCode, targetCode) {
  const sources = sourceCode === "auto" ? [...languages.values()] : [languages.get(sourceCode)];
  const targets = new Set(sources.flatMap((language) => language.targets));
  source.value = sourceCode;
  target.replaceChildren(...createOptions(targets));
  if (targets.has(targetCode)) target.value = targetCode;
  getElement("swap").disabled = !languages.get(target.value).targets.includes(sourceCode);
}

function createOptions(codes) {
  const options = [...codes].map((code) => new Option(getLanguageName(code), code));
  return options.sort((a, b) => a.text.localeCompare(b.text));
}

function parseGlossary(text) {
  const terms = new Map();
  for (const [index, line] of text.split("\n").entries()) {
    if (!line.trim()) continue;
    const cells = line.trim().split(line.trim().includes("\t") && !line.includes("=") ? "\t" : "=");
    const [sourceTerm, targetTerm] = cells.map((cell) => cell.trim());
    if (cells.length !== 2 || !sourceTerm || !targetTerm) {
      throw new Error(`Glossary line ${index + 1} must have the form: source term = target term`);
    }
    if (terms.has(sourceTerm) && terms.get(sourceTerm) !== targetTerm) {
      throw new Error(`Glossary line ${index + 1} gives “${sourceTerm}” a second translation.`);
    }
    terms.set(sourceTerm, targetTerm);
  }
  return Object.fromEntries(terms);
}
