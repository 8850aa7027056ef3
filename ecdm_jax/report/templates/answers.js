// A person's answers. Each is {value, time}: 1, 0 or null for "can't tell", and when it was given.

// One entry for each answer, so that two tabs never overwrite each other's.
const inBrowser = {
  key: (picture, k) => JSON.stringify(["ecdm-verify", data.audit, picture.name, picture.id, data.concepts[k]]),
  read(picture, k) {
    const own = JSON.parse(localStorage.getItem(this.key(picture, k)));
    const inAudit = picture.answers[k];
    // A value that this browser has neither replaced nor saved has reached the audit from elsewhere, and is the later.
    return own && [own.value, ...own.earlier].includes(inAudit?.value ?? null) ? own : inAudit;
  },
  async write(picture, k, answer, saved = []) {
    const own = this.read(picture, k);
    const earlier = new Set([picture.answers[k]?.value ?? null, own?.value ?? null, ...(own?.earlier ?? []), ...saved]);
    localStorage.setItem(this.key(picture, k), JSON.stringify({...answer, earlier: [...earlier]}));
  },
  trouble: "This browser cannot keep your answer. Allow it to store data for local files, or fill in verify.csv.",
};

const onServer = {
  read: (picture, k) => picture.answers[k],
  async write(picture, k, answer) {
    const earlier = picture.answers[k];
    picture.answers[k] = answer;
    const body = JSON.stringify({id: picture.id, concept: data.concepts[k], ...answer});
    const sent = fetch(data.server, {method: "POST", body, headers: {"Content-Type": "application/json"}, keepalive: true});
    if (await sent.then((response) => response.ok, () => false)) return;
    picture.answers[k] = earlier;
    throw new Error("not kept");
  },
  trouble: "That answer was not kept, since the page's server has stopped. Start it again, and reload.",
};

const store = data.server ? onServer : inBrowser;

// Answers that an earlier release's page left in this browser: by image, then by the concept's number.
function addEarlierAnswers() {
  const earlier = JSON.parse(localStorage.getItem(`ecdm-verify-${data.audit}`)) ?? {};
  for (const picture of data.pictures) {
    for (const [k, value] of Object.entries(earlier[picture.name] ?? {})) picture.answers[k] ??= {value, time: 0};
  }
}

// Of a group's concepts, only the latest yes counts. An earlier one counts again if that is taken back.
function laterRival(picture, k) {
  const own = store.read(picture, k);
  const isLater = (rival) => store.read(picture, rival)?.value === 1 && store.read(picture, rival).time > own.time;
  return own?.value === 1 ? data.rivals[k].find(isLater) : undefined;
}

// Undefined where there is none.
function answerOf(picture, k) {
  return laterRival(picture, k) === undefined ? store.read(picture, k)?.value : 0;
}

// A yes that a later one overrules is saved as no. It must still count again if that one is taken back.
function rememberOverruled() {
  for (const picture of data.server ? [] : data.pictures) {
    for (const k of data.concepts.keys()) {
      if (laterRival(picture, k) !== undefined) store.write(picture, k, store.read(picture, k), [0]);
    }
  }
}

function tableOfAnswers() {
  const cell = (text) => `"${String(text).replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const written = (value) => (value === null ? "?" : value ?? "");
  const rows = data.pictures.map((picture) =>
    [picture.name, ...data.concepts.map((_, k) => written(answerOf(picture, k))), `#${picture.id}`, "verify.html"]);
  const header = ["image", ...data.concepts, data.idColumn, data.originColumn];
  return [header, ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}
