// The page itself. Names and sources only ever become text nodes.

const PAGE_SIZE = 240, MOST_ROWS = 500;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("results").textContent);
const columns = await unpackColumns(data.columns);
const session = new Session(data, columns);
const numbered = data.sources.map((source, number) => ({ ...source, number }));
const videos = numbered.filter((source) => !source.still);
const stills = numbered.filter((source) => source.still);
const view = { query: 0, finds: [], shown: PAGE_SIZE, opened: null, totals: null };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function clock(seconds) {
  const tenths = Math.round(seconds * 10), pad = (n) => String(n).padStart(2, "0");
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const rest = `${pad(Math.floor(tenths / 10) % 60)}.${tenths % 10}`;
  return hours ? `${hours}:${pad(minutes)}:${rest}` : `${minutes}:${rest}`;
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const jpeg = (text) => `data:image/jpeg;base64,${text}`;

function fillTable(table, header, rows) {
  const cell = (tag) => (x) => element(tag, { className: x === 0 ? "zero" : "" }, x);
  const body = rows.map((row) => element("tr", {}, ...row.map(cell("td"))));
  const head = element("thead", {}, element("tr", {}, ...header.map(cell("th"))));
  table.replaceChildren(head, element("tbody", {}, ...body));
  return body;
}

function overAllSources(query) {
  const sum = { query, seconds: 0, boxes: 0, appearances: 0 };
  for (const total of view.totals.sources.map((totals) => totals.get(query)).filter(Boolean)) {
    sum.seconds += total.seconds;
    sum.boxes += total.boxes;
    sum.appearances += total.spans.length;
  }
  return sum;
}

function drawRanking() {
  const measure = (sum) => (videos.length ? sum.seconds : sum.boxes);
  const sums = data.names.map((_, query) => overAllSources(query));
  sums.sort((a, b) => measure(b) - measure(a));
  const whole = sums.reduce((total, sum) => total + measure(sum), 0) || 1;
  const rows = sums.map((sum) => {
    const meter = element("div", { className: "meter" });
    meter.style.width = percent(measure(sum) / (measure(sums[0]) || 1));
    const [name, share] = [data.names[sum.query], percent(measure(sum) / whole)];
    if (!videos.length) return [name, meter, sum.boxes, share, sum.appearances];
    const covered = session.isAsMade(sum.query) ? percent(data.covered[sum.query]) : "–";
    return [name, meter, sum.seconds.toFixed(2), share, sum.appearances, sum.boxes, covered];
  });
  const header = videos.length
    ? ["Seconds", "Share of time", "Appearances", "Boxes", "Frame covered"]
    : ["Count", "Share", "Pictures"];
  fillTable(byId("ranking"), ["Query", "", ...header], rows).forEach((row, n) => {
    row.classList.toggle("chosen", sums[n].query === view.query);
    row.onclick = () => choose(sums[n].query);
  });
  return sums;
}

function strip(source, spans) {
  const canvas = element("canvas", { width: 1200, height: 1 }), pen = canvas.getContext("2d");
  const [first, stop] = source.rows, from = columns.start[first];
  const scale = canvas.width / (columns.end[stop - 1] - from || 1);
  const paint = (colour, a, b) => {
    pen.fillStyle = colour;
    pen.fillRect((a - from) * scale, 0, Math.max(1, (b - a) * scale), 1);
  };
  paint("#e7ebf1", from, columns.end[stop - 1]);
  for (const [a, b] of (source.outages ??= outagesOf(source))) paint("#f0b429", a, b);
  for (const [a, b] of spans) paint("#1f63d6", a, b);
  return canvas;
}

function outagesOf({ rows: [first, stop] }) {
  const found = [];
  for (let row = first + 1; row < stop; row++)
    if (columns.segment[row] !== columns.segment[row - 1])
      found.push([columns.end[row - 1], columns.start[row]]);
  return found;
}

function drawTimeline(ranked) {
  const source = videos[byId("source").selectedIndex], totals = view.totals.sources[source.number];
  const ends = [columns.start[source.rows[0]], columns.end[source.rows[1] - 1]];
  const axis = element("div", {}, ...ends.map((time) => element("span", {}, clock(time))));
  const rows = ranked.map(({ query }) => {
    const { seconds = 0, spans = [] } = totals.get(query) ?? {};
    return [data.names[query], strip(source, spans), seconds.toFixed(2), spans.length];
  });
  fillTable(byId("timeline"), ["Query", axis, "Seconds", "Appearances"], rows);
}

function drawCounts() {
  const rows = stills.slice(0, Math.min(MOST_ROWS, 6000 / data.names.length)).map((source) => {
    const totals = view.totals.sources[source.number];
    return [source.name, ...data.names.map((_, query) => totals.get(query)?.boxes ?? 0)];
  });
  fillTable(byId("counts"), ["Picture", ...data.names], rows);
  byId("counts-note").textContent =
    rows.length < stills.length ? `The first ${rows.length} pictures. counts.csv has all.` : "";
}

function placeOf(find) {
  const source = data.sources[columns.findSource[find]];
  return source.still ? source.name : `${clock(columns.start[columns.findFrame[find]])} in ${source.name}`;
}

function card(find) {
  const crop = data.crops[find]
    ? element("img", { className: "crop", src: jpeg(data.crops[find]), alt: placeOf(find) })
    : element("div", { className: "crop" }, "no picture");
  const button = (act, text, title) => {
    const made = element("button", { title, ariaLabel: title, tabIndex: -1 }, text);
    made.dataset.act = act;
    return made;
  };
  const buttons = [["right", "✓", "Confirm"], ["wrong", "✕", "Wrong"], ["move", "→", "Give to another query"]];
  const score = element("span", {}, element("b", {}, columns.findScore[find].toFixed(2)));
  const made = element(
    "div", { tabIndex: 0, title: placeOf(find) }, crop,
    element("p", {}, score, ...buttons.map((each) => button(...each))),
    element("p", { className: "soft" }, element("span")),
  );
  made.dataset.find = find;
  return made;
}

function markCard(made) {
  const find = +made.dataset.find, owner = session.verdicts.get(find), own = columns.findQuery[find];
  const verdict = owner === undefined ? "" : owner === WRONG ? "wrong" : owner === own ? "right" : "moved";
  const counts = view.totals.counted[find] && (owner ?? own) === view.query;
  made.className = `find ${verdict} ${counts ? "" : "out"}`;
  const moved = owner === view.query ? `from ${data.names[own]}` : `to ${data.names[owner]}`;
  const notes = { "": placeOf(find).replace(/^[^ ]*[\\/]/, ""), wrong: "wrong", right: "confirmed", moved };
  made.lastChild.firstChild.textContent = notes[verdict];
}

function drawFinds() {
  const cards = byId("finds");
  cards.append(...view.finds.slice(cards.children.length, view.shown).map(card));
  for (const made of cards.children) markCard(made);
  byId("more").hidden = view.shown >= view.finds.length;
}

function refresh() {
  view.totals = countTotals(data, columns, session.thresholds, session.verdicts);
  const ranked = drawRanking();
  if (videos.length) drawTimeline(ranked);
  if (stills.length) drawCounts();
  byId("undo").disabled = !session.history.length;
  byId("save").textContent = session.kept ? "Save decisions" : "Save decisions (lost on reload)";
  if (!data.names.length) return ranked;
  const sum = overAllSources(view.query), threshold = session.thresholds[view.query];
  byId("threshold").value = data.steps.indexOf(threshold);
  byId("level").value = +threshold.toFixed(4);
  byId("tally").textContent = videos.length
    ? `${sum.seconds.toFixed(2)} s in ${plural(sum.appearances, "appearance")}`
    : `${sum.boxes} counted`;
  drawFinds();
  return ranked;
}

function choose(query) {
  view.query = byId("query").selectedIndex = query;
  view.finds = [...columns.findQuery.keys()]
    .filter((find) => columns.findQuery[find] === query || session.verdicts.get(find) === query)
    .sort((a, b) => columns.findScore[b] - columns.findScore[a]);
  view.shown = PAGE_SIZE;
  const lowest = Math.min(data.floors[query], data.thresholds[query]);
  Object.assign(byId("threshold"), { min: data.steps.indexOf(lowest), max: data.steps.length - 1 });
  byId("finds").replaceChildren();
  refresh();
}

function setThreshold(value, gesture) {
  session.change(() => (session.thresholds[view.query] = value), gesture);
  refresh();
}

function openViewer(find) {
  view.opened = find;
  const picture = data.pictures[columns.findFrame[find]];
  byId("frame").hidden = !picture;
  if (picture) byId("frame").firstChild.src = jpeg(picture);
  const [x1, y1, x2, y2] = columns.findBox.subarray(4 * find, 4 * find + 4);
  const [width, height] = columns.findSize.subarray(2 * find, 2 * find + 2);
  Object.assign(byId("outline").style, {
    left: percent(x1 / width), top: percent(y1 / height),
    width: percent((x2 - x1) / width), height: percent((y2 - y1) / height),
  });
  const name = data.names[columns.findQuery[find]];
  byId("caption").textContent = `${name}, ${columns.findScore[find].toFixed(2)}: ${placeOf(find)}`;
  byId("give").selectedIndex = 0;
  if (!byId("viewer").open) byId("viewer").showModal();
}

function act(what, find) {
  if (what === "open" || what === "move") {
    openViewer(find);
    if (what === "move") byId("give").focus();
  } else if (what === "threshold") {
    const below = data.steps.findLast((step) => step <= columns.findScore[find]);
    setThreshold(Math.max(below, data.floors[view.query]), null);
  } else {
    session.judge(find, what === "wrong" ? WRONG : view.query);
    byId("viewer").close();
    refresh();
  }
}

function showMore() {
  view.shown += PAGE_SIZE;
  drawFinds();
}

function moveFocus(made, key) {
  const cards = byId("finds").children;
  const across = getComputedStyle(byId("finds")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  const target = made ? [...cards].indexOf(made) + step : 0;
  if (target >= cards.length) showMore();
  cards[Math.max(0, Math.min(target, cards.length - 1))]?.focus();
}

function give() {
  if (byId("give").selectedIndex < 1) return;
  session.judge(view.opened, byId("give").selectedIndex - 1);
  byId("viewer").close();
  refresh();
}

function onKey(event) {
  const { key, target } = event, made = target.closest(".find");
  const what = { x: "wrong", c: "right", m: "move", t: "threshold" }[key.toLowerCase()];
  if (event.ctrlKey || event.metaKey || event.altKey) {
    if (key !== "z") return;
    byId("undo").click();
  } else if (target === byId("give")) {
    view.typing = key !== "Enter"; // arrows and letters only choose; Enter gives
    if (view.typing) return;
    give();
  } else if (target.matches("select, input")) return;
  else if (byId("viewer").open) {
    if (!what) return;
    act(what, view.opened);
  } else if (key === "[" || key === "]") {
    choose((view.query + data.names.length + (key === "]" ? 1 : -1)) % data.names.length);
    byId("finds").firstChild?.focus();
  } else if (key.startsWith("Arrow") && (made || key === "ArrowRight")) moveFocus(made, key);
  else if (made && (what || key === "Enter")) act(what ?? "open", +made.dataset.find);
  else return;
  event.preventDefault();
}

function save() {
  const file = new Blob([JSON.stringify(session.decisions(), null, 1)], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: "decisions.json" }).click();
}

function describe() {
  const seconds = columns.start.reduce((total, start, row) => total + columns.end[row] - start, 0);
  document.title = byId("title").textContent = videos.length ? "Screen time" : "Counts";
  byId("about").textContent = [
    videos.length && `${plural(videos.length, "video")}, ${clock(seconds)} observed`,
    stills.length && plural(stills.length, "picture"),
    plural(columns.findQuery.length, "find"),
  ].filter(Boolean).join(" · ");
  byId("rules").textContent = [
    videos.length && data.bridge && `Gaps of up to ${data.bridge} s count as on screen.`,
    videos.length && data.minSeconds && `Appearances under ${data.minSeconds} s are left out.`,
    videos.length && "Frame covered is the mean share under a query's boxes while it is shown; " +
      "after a change, jnn-report --decisions works it out again. Amber is time that was not observed.",
  ].filter(Boolean).join(" ");
  byId("notes").append(...data.notes.map((note) => element("p", {}, note)));
  byId("notes").hidden = !data.notes.length;
  byId("videos").hidden = !videos.length;
  byId("pictures").hidden = !stills.length;
  byId("review").hidden = !data.names.length;
}

const options = (names) => names.map((name) => element("option", {}, name));
byId("query").append(...options(data.names));
byId("give").append(...options(["Give to…", ...data.names]));
byId("source").append(...options(videos.map((source) => source.name)));
byId("query").onchange = (event) => choose(event.target.selectedIndex);
byId("source").onchange = refresh;
byId("give").onpointerdown = () => (view.typing = false);
byId("give").onchange = () => view.typing || give();
byId("threshold").oninput = (event) => setThreshold(data.steps[event.target.value], "slider");
byId("threshold").onchange = () => (session.gesture = null);
byId("undo").onclick = () => (session.undo(), refresh());
byId("save").onclick = save;
byId("more").onclick = showMore;
byId("close").onclick = () => byId("viewer").close();
byId("viewer").onclick = ({ target }) => target.dataset.act && act(target.dataset.act, view.opened);
byId("finds").onclick = ({ target }) => {
  const made = target.closest(".find");
  if (made) act(target.dataset.act ?? "open", +made.dataset.find);
};
document.onkeydown = onKey;
describe();
const [leader] = refresh();
if (leader) choose(leader.query);
document.body.dataset.ready = "yes";
