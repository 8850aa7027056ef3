// What Gradio does not do for us.

// A double click is one click.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button.lg")) event.stopImmediatePropagation();
}, true);

// Gradio uploads a folder's files without their sub-folders, so we note where each lay.
document.addEventListener("change", (event) => {
  if (!event.target.matches("#folder input[type=file]")) return;
  window.ecdmPlaces = [...event.target.files].map((file) => file.place ?? (file.webkitRelativePath || file.name));
}, true);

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

// A folder that is dropped is taken as if it had been chosen.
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
