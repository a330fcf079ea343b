// File upload and download.

import { createSignalSource, fetchJson } from "./api.js";
import { getElement } from "./dom.js";
import { getParameters } from "./settings.js";

const renewSignal = createSignalSource();
const download = getElement("download");

export function initFiles({ supportedFilesFormat, fileSizeLimit }) {
  const [input, section] = [getElement("file"), getElement("file-section")];
  input.accept = supportedFilesFormat.join(",");
  getElement("file-hint").textContent =
    `Text, HTML, Markdown, subtitles, PO, XLIFF or DOCX, up to ${fileSizeLimit / 1e6} MB.`;
  getElement("choose-file").addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    if (input.files.length) translateFile([...input.files], fileSizeLimit);
    input.value = ""; // Otherwise choosing the same file again would fire no event.
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      section.classList.toggle("dragging", type === "dragover");
      if (type === "drop") translateFile([...event.dataTransfer.files], fileSizeLimit);
    });
  }
}

async function translateFile([file, ...otherFiles], maxBytes) {
  const signal = renewSignal();
  showState(`Translating ${file.name}…`);
  URL.revokeObjectURL(download.href);
  try {
    if (otherFiles.length) throw new Error("Drop one file at a time.");
    if (file.size > maxBytes) throw new Error(`${file.name} is over the limit of ${maxBytes / 1e6} MB.`);
    const { glossary, ...parameters } = getParameters();
    const body = new FormData();
    for (const [name, value] of Object.entries({ ...parameters, glossary: JSON.stringify(glossary), file })) {
      body.append(name, value);
    }
    const { translatedFileUrl } = await fetchJson("translate_file", { method: "POST", body, signal });
    // The path is relative, since a proxy may hide the origin. The blob outlives the server's copy.
    const [token, name] = translatedFileUrl.split("/").slice(-2);
    const response = await fetch(`download_file/${token}/${name}`, { signal });
    if (!response.ok) throw new Error("The translated file could not be downloaded. Try again.");
    const blob = await response.blob();
    if (signal.aborted) return;
    showState("Translated.");
    const fileName = decodeURIComponent(name);
    const href = URL.createObjectURL(blob);
    Object.assign(download, { href, download: fileName, textContent: `Download ${fileName}`, hidden: false });
  } catch (error) {
    if (!signal.aborted) showState("", error.message);
  }
}

function showState(status, error = "") {
  getElement("file-status").textContent = status;
  getElement("file-error").textContent = error;
  download.hidden = true;
}
