// A person's answers. Each is {value, time}: 1, 0 or null for "can't tell", and when it was given.

// One entry for each answer, so that two tabs never overwrite each other's.
const inBrowser = {
  key: (picture, k) => JSON.stringify(["ecdm-verify", data.audit, picture.name, picture.id, data.concepts[k]]),
  read(picture, k) {
    const own = JSON.parse(localStorage.getItem(this.key(picture, k)));
    const inAudit = picture.answers[k];
    // An answer that has reached the audit from elsewhere since then is the later one.
    return own && [own.replaced, own.value].includes(inAudit?.value ?? null) ? own : inAudit;
  },
  async write(picture, k, answer) {
    const replaced = picture.answers[k]?.value ?? null;
    localStorage.setItem(this.key(picture, k), JSON.stringify({...answer, replaced}));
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

function tableOfAnswers() {
  const cell = (text) => `"${String(text).replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const written = (value) => (value === null ? "?" : value ?? "");
  const rows = data.pictures.map((picture) =>
    [picture.name, ...data.concepts.map((_, k) => written(answerOf(picture, k))), `#${picture.id}`]);
  return [["image", ...data.concepts, data.idColumn], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}
