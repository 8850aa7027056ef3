// Asks about one image after another.

const NOT_SHOWN = "The image cannot be shown, so it takes no answer. Has it, or this page, been moved or changed?";
const AHEAD = data.server ? 6 : 64; // images that are loaded before their turn
const element = (id) => document.getElementById(id);
const classes = [...new Set(data.pictures.map((picture) => picture.class))];
const choiceKey = `ecdm-verify-choice-${data.audit}`;
let queue = [], place = 0, lastTime = 0, trouble = "";

const concept = () => Number(element("concept").value);
const isAnswered = (picture) => [0, 1].includes(answerOf(picture, concept()));
const isShown = (picture) => picture.image.complete && picture.image.naturalWidth > 0;

function start() {
  const chosen = element("class").value, name = data.concepts[concept()];
  queue = data.pictures.filter((picture) =>
    (chosen === "" || picture.class === classes[chosen]) && (picture.asked.length === 0 || picture.asked.includes(name)));
  queue.sort((a, b) => b.firstFor.includes(name) - a.firstFor.includes(name));
  place = -1;
  advance();
}

function advance() {
  do place++; while (place < queue.length && answerOf(queue[place], concept()) !== undefined);
  show();
}

function load(picture) {
  if (picture.image) return;
  picture.image = Object.assign(new Image(), {id: "picture", alt: "The image to check"});
  picture.image.onload = picture.image.onerror = () => picture === queue[place] && show();
  picture.image.src = picture.src ?? "data:,";
}

function show() {
  const picture = queue[place], name = data.concepts[concept()];
  queue.slice(place, place + AHEAD).forEach(load);
  element("frame").replaceChildren(...(picture ? [picture.image] : []));
  element("question").textContent = picture ? question(picture) : `That is all for ${name}.`;
  element("yes").disabled = element("no").disabled = !(picture && isShown(picture));
  element("problem").textContent = picture?.image.complete && !isShown(picture) ? NOT_SHOWN : trouble;
  const counts = new Map(queue.map((each) => [each.class, 0]));
  for (const each of queue.filter(isAnswered)) counts.set(each.class, counts.get(each.class) + 1);
  const total = [...counts.values()].reduce((sum, count) => sum + count, 0);
  element("progress").textContent =
    `${total} answered` + (counts.size > 1 ? `: at least ${Math.min(...counts.values())} in each class.` : ".");
}

function question(picture) {
  const asked = picture.prompt ? `all of this: "${picture.prompt}"` : data.concepts[concept()];
  const rival = laterRival(picture, concept());
  if (rival !== undefined) return `Does this show ${asked}? You said yes, but later that it shows ${data.concepts[rival]}.`;
  const given = isAnswered(picture) ? ` You said ${answerOf(picture, concept()) ? "yes" : "no"}.` : "";
  return `Does this show ${asked}?${given}`;
}

// It is never copied to the rest of a group: those images would be no random sample for it.
function answer(value) {
  const picture = queue[place];
  if (!picture) return;
  if (!isShown(picture)) return value === null && picture.image.complete && advance();
  trouble = "";
  lastTime = Math.max(Date.now(), lastTime + 1);
  store.write(picture, concept(), {value, time: lastTime}).catch(() => {
    trouble = store.trouble;
    start();
  });
  advance();
}

function back() {
  place = Math.max(Math.min(place, queue.length) - 1, 0);
  show();
}

function save() {
  rememberOverruled();
  const link = Object.assign(document.createElement("a"), {download: "verify.csv"});
  link.href = URL.createObjectURL(new Blob(["\ufeff", tableOfAnswers()], {type: "text/csv"}));
  link.click();
}

// A tab remembers its own choice, and a new tab takes the latest.
function choose() {
  start();
  const choice = JSON.stringify([data.concepts[concept()], classes[element("class").value]]);
  for (const storage of [sessionStorage, localStorage]) storage.setItem(choiceKey, choice);
}

function restoreChoice() {
  const [name, className] = JSON.parse(sessionStorage.getItem(choiceKey) ?? localStorage.getItem(choiceKey)) ?? [];
  element("concept").value = data.concepts.includes(name) ? data.concepts.indexOf(name) : data.first;
  element("class").value = classes.includes(className) ? classes.indexOf(className) : "";
}

const actions = {yes: () => answer(1), no: () => answer(0), skip: () => answer(null), back, save};
const keys = {y: "yes", 1: "yes", n: "no", 0: "no", " ": "skip", b: "back", backspace: "back", arrowleft: "back", s: "save"};

// A list or a button that has the focus keeps its own keys. The mouse leaves the focus only on Save.
let isByMouse = false;
document.onpointerdown = () => (isByMouse = true);
for (const [id, action] of Object.entries(actions)) {
  element(id).onclick = (event) => {
    if (event.detail && id !== "save") event.target.blur();
    action();
  };
}
element("concept").onchange = element("class").onchange = (event) => {
  if (isByMouse) event.target.blur();
  choose();
};
document.onkeydown = (event) => {
  isByMouse = false;
  const action = actions[keys[event.key.toLowerCase()]];
  const isTaken = event.target.matches("select") || (event.target.matches("button") && event.key === " ");
  if (!action || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat) action();
};
window.onstorage = show;

element("concept").append(...data.concepts.map((name, k) => new Option(name, k)));
element("class").append(new Option("all, in turn", ""), ...classes.map((name, k) => new Option(name, k)));
try {
  restoreChoice();
  if (!data.server) addEarlierAnswers();
  start();
} catch {
  element("problem").textContent = inBrowser.trouble;
}
