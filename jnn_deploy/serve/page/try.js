// The server's front page. Names only ever become text.

const COLOURS = ["#3cdc50", "#ff3cc8", "#ffe119", "#5aa0ff", "#ff7d14", "#32e6f0", "#ff5a6e", "#be8cff"];
const byId = (id) => document.getElementById(id);
const view = byId("view"), scene = document.createElement("canvas"), video = document.createElement("video");
const state = { queries: [], finds: [], example: null, drag: null, searches: 0 };
const colourOf = (name) => COLOURS[state.queries.findIndex((q) => q.name === name) % COLOURS.length];
const pathOf = (name) => `queries/${encodeURIComponent(name)}`;
const shown = () => state.finds.filter((find) => find.confidence >= +byId("threshold").value);
const blobOf = (canvas) => new Promise((done) => canvas.toBlob(done, "image/png"));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tell(text, failed = false) {
  Object.assign(byId("status"), { textContent: text, className: failed ? "failed" : "" });
}

async function call(method, path, body) {
  const token = byId("token").value;
  const response = await fetch(path, { method, body, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  if (response.status === 401) byId("token").hidden = false;
  const { cause, fix } = await response.json();
  throw new Error(response.status === 401 ? "Enter the server's token at the top." : `${cause}: ${fix}`);
}

function draw() {
  byId("level").value = (+byId("threshold").value).toFixed(2);
  drawQueries();
  if (view.hidden) return;
  const pen = view.getContext("2d"), unit = view.width / view.clientWidth;
  pen.drawImage(scene, 0, 0);
  Object.assign(pen, { lineWidth: 2 * unit, font: `${12 * unit}px system-ui`, textBaseline: "bottom" });
  for (const { query, confidence, corners, xyxy } of shown().reverse()) {
    pen.strokeStyle = pen.fillStyle = colourOf(query);
    pen.stroke(new Path2D(`M${corners.join("L")}Z`));
    const label = `${query} ${confidence.toFixed(2)}`, y = Math.max(xyxy[1], 16 * unit);
    pen.fillRect(xyxy[0], y - 16 * unit, pen.measureText(label).width + 6 * unit, 16 * unit);
    pen.fillStyle = "#000";
    pen.fillText(label, xyxy[0] + 3 * unit, y - unit);
  }
  if (state.drag) {
    pen.strokeStyle = "#fff";
    pen.strokeRect(...rectangle(state.drag));
  }
}

function drawQueries() {
  const rows = state.queries.map(({ name }) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colourOf(name);
    const count = shown().filter((find) => find.query === name).length;
    const save = element("button", { title: "Download the saved query", onclick: () => download(name) }, "Save");
    const remove = element("button", { title: "Remove", ariaLabel: "Remove", onclick: () => forget(name) }, "✕");
    const cells = [[swatch, name], [`${count} found`], [save, remove]];
    return element("tr", {}, ...cells.map((parts) => element("td", {}, ...parts)));
  });
  byId("queries").replaceChildren(...rows);
}

// The lowest threshold is asked for once, so that the slider needs no further search.
async function search() {
  const mine = ++state.searches;
  state.finds = [];
  draw();
  if (view.hidden || !video.paused) return;
  if (!state.queries.length) return tell("Now drag a box around a thing.");
  tell("Searching…");
  const began = performance.now();
  const picture = await new Promise((done) => scene.toBlob(done, "image/jpeg", 0.97));
  const options = `conf=${byId("threshold").min}&exclusive=${byId("exclusive").checked}`;
  const record = await (await call("POST", `detect?${options}`, picture)).json();
  if (mine !== state.searches) return;
  state.finds = record.detections;
  tell(`Searched in ${Math.round(performance.now() - began)} ms`);
  draw();
}

async function loadQueries() {
  state.queries = await (await call("GET", "queries")).json();
  await search();
}

async function forget(name) {
  await call("DELETE", pathOf(name));
  await loadQueries();
}

async function download(name) {
  const file = await (await call("GET", `${pathOf(name)}?conf=${byId("threshold").value}`)).blob();
  element("a", { href: URL.createObjectURL(file), download: `${name}.jnnq` }).click();
}

function show(source, width, height) {
  for (const canvas of [scene, view]) Object.assign(canvas, { width, height });
  const pen = scene.getContext("2d");
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, width, height);
  pen.drawImage(source, 0, 0);
  view.hidden = false;
  byId("hint").hidden = true;
  return search();
}

async function showVideo() {
  if (byId("player").hidden) return;
  byId("play").textContent = video.paused ? "Play" : "Pause";
  Object.assign(byId("seek"), { max: video.duration, value: video.currentTime });
  if (!video.paused) requestAnimationFrame(showVideo);
  await show(video, video.videoWidth, video.videoHeight);
}

async function openScene(file) {
  byId("player").hidden = !file.type.startsWith("video/");
  video.pause();
  if (!byId("player").hidden) return (video.src = URL.createObjectURL(file));
  const picture = await createImageBitmap(file);
  await show(picture, picture.width, picture.height);
}

function chooseExample(file) {
  state.example = file;
  const saved = file.name?.endsWith(".jnnq");
  byId("preview").hidden = saved;
  if (!saved) byId("preview").src = URL.createObjectURL(file);
  if (file.name) byId("name").value = file.name.replace(/\.[^.]*$/, "");
  byId("add").disabled = false;
  byId("name").select();
}

async function addExample(event) {
  event.preventDefault();
  const settings = byId("turned").checked ? "?rotation=180" : "";
  await call("PUT", pathOf(byId("name").value) + settings, state.example);
  byId("preview").hidden = byId("add").disabled = true;
  byId("name").value = "";
  await loadQueries();
}

function pointOf({ clientX, clientY }) {
  const { left, top, width } = view.getBoundingClientRect(), zoom = view.width / width;
  const within = (value, most) => Math.round(Math.max(0, Math.min(value * zoom, most)));
  return [within(clientX - left, view.width), within(clientY - top, view.height)];
}

function rectangle([[x1, y1], [x2, y2]]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
}

async function endDrag() {
  if (!state.drag) return;
  const [x, y, width, height] = rectangle(state.drag);
  state.drag = null;
  draw();
  if (Math.min(width, height) < 6) return;
  const crop = element("canvas", { width, height });
  crop.getContext("2d").drawImage(scene, -x, -y);
  chooseExample(await blobOf(crop));
}

view.onpointerdown = (event) => {
  video.pause();
  view.setPointerCapture(event.pointerId);
  state.drag = [pointOf(event), pointOf(event)];
};
view.onpointermove = (event) => {
  if (!state.drag) return;
  state.drag[1] = pointOf(event);
  draw();
};
view.onpointerup = endDrag;
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (file) (event.target.closest("aside") ? chooseExample : openScene)(file);
};
video.muted = true;
video.onloadeddata = () => (video.currentTime = 0); // only after a seek can its frame be drawn
video.onseeked = video.onplay = video.onpause = showVideo;
video.onerror = () => tell("This browser cannot play that video.", true);
byId("play").onclick = () => (video.paused ? video.play() : video.pause());
byId("seek").oninput = (event) => (video.currentTime = event.target.value);
byId("open").onchange = ({ target }) => target.files[0] && openScene(target.files[0]);
byId("pick").onchange = ({ target }) => target.files[0] && chooseExample(target.files[0]);
byId("adding").onsubmit = addExample;
byId("threshold").oninput = draw;
byId("exclusive").onchange = search;
byId("token").onchange = () => (tell(""), loadQueries());
window.onunhandledrejection = ({ reason }) => tell(reason.message, true);

const health = await (await call("GET", "health")).json();
byId("engine").textContent = health.engine;
byId("threshold").value = health.conf;
loadQueries();
