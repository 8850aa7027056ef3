// What Gradio does not do for us.

// A double click is one click.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button.lg")) event.stopImmediatePropagation();
}, true);

// Gradio uploads a folder's files without their sub-folders, so we note where each lay, and know it by its hash.
const places = [];
let drops = 0;
async function placeOf(file, drop) {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  const path = file.place ?? (file.webkitRelativePath || file.name);
  return {path, drop, hash: [...hash].map((byte) => byte.toString(16).padStart(2, "0")).join("")};
}
let noted = Promise.resolve();
document.addEventListener("change", (event) => {
  if (!event.target.matches("#folder input[type=file]")) return;
  const files = [...event.target.files], drop = ++drops;
  for (const file of files) noted = noted.then(async () => places.push(await placeOf(file, drop))).catch(() => {});
}, true);
window.ecdmPlaces = () => noted.then(() => JSON.stringify(places));

window.ecdmDownload = (href) => Object.assign(document.createElement("a"), {href, download: ""}).click();

async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [Object.assign(file, {place: entry.fullPath.slice(1)})];
  }
  const reader = entry.createReader(), files = [];
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    for (const inner of some) files.push(...await filesUnder(inner));
  }
  return files;
}

// A folder that is dropped is taken as if it had been chosen, also onto a list of files.
document.addEventListener("dragover", (event) => {
  if (!event.target.closest("#folder")) return;
  event.preventDefault();
  event.stopImmediatePropagation(); // the list would take it for one of its own rows
}, true);
document.addEventListener("drop", async (event) => {
  const input = event.target.closest("#folder")?.querySelector("input[type=file]");
  if (!input) return;
  event.preventDefault();
  event.stopImmediatePropagation();
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  const chosen = new DataTransfer();
  for (const entry of entries) for (const file of await filesUnder(entry)) chosen.items.add(file);
  input.files = chosen.files;
  input.dispatchEvent(new Event("change", {bubbles: true}));
}, true);
