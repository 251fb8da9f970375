// The lists, the filters and the keys. The user's text is only ever set as text.

const ROWS_AT_ONCE = 200;
const PATIENCE_MS = 8000;
const LONGEST_CAPTION = 40;

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const index = JSON.parse(ui.index.textContent);
const { images, classes } = index;

const state = {
  wanted: 0, // the image asked for, which `shown` follows as fast as pictures load
  shown: undefined,
  pose: undefined,
  objects: [],
  chosen: undefined,
  least: -Infinity,
  rows: ROWS_AT_ONCE,
  hidden: false,
  loading: false,
  stops: [], // the images that Next and Previous stop at
};
const notices = { viewer: "", image: "" };
let sphere;
let lastChunk = {};

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function nameAndSwatch({ name, colour }) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colour;
  return [swatch, element("span", { className: "name", dir: "auto", title: name }, name)];
}

function notify(changes) {
  ui.notice.textContent = Object.values(Object.assign(notices, changes)).join(" ").trim();
  ui.notice.hidden = !ui.notice.textContent;
}

// A page opened from disk cannot fetch files, but it can run scripts: each calls this.
window.sphgeomData = (data) => (document.currentScript.data = data);

async function loadData(name) {
  const script = element("script", { src: `${index.folderUrl}/${name}` });
  await new Promise((done) => document.head.append(Object.assign(script, { onload: done, onerror: done })));
  script.remove();
  if (script.data) return script.data;
  throw new Error(
    `A file of this page is missing or damaged. Keep the folder “${index.folder}” beside the ` +
    "page, or delete it and run sphgeom show again.");
}

async function loadObjects(place) {
  const name = index.chunks[Math.floor(place / index.imagesPerChunk)];
  if (lastChunk.name !== name) lastChunk = { name, lists: await loadData(name) };
  return lastChunk.lists[place % index.imagesPerChunk].map(([kind, score, box, tags]) => {
    const { name, colour } = classes[kind];
    const letters = [...name];
    const short = letters.length > LONGEST_CAPTION ? `${letters.slice(0, LONGEST_CAPTION).join("")}…` : name;
    const scored = score?.toFixed(2);
    return {
      kind, score, box, tags, name, colour, scored,
      dashed: tags.includes("crowd") || tags.includes("ignore"),
      caption: [short, scored].filter(Boolean).join(" "),
    };
  });
}

/** Loads one image at a time, and passes over those that were stepped past meanwhile. */
async function catchUp() {
  if (state.loading) return;
  state.loading = true;
  document.body.ariaBusy = "true";
  while (state.shown !== state.wanted) {
    const [place, target] = [state.wanted, sphere];
    const { picture, error, isFrame } = images[place];
    let problem = error ? `There is no picture: ${error}.` : "";
    const noted = (fallback) => (fault) => ((problem = fault.message), fallback);
    const [objects, [extent, pose, url]] = await Promise.all([
      loadObjects(place).catch(noted([])),
      picture && target ? loadData(picture).catch(noted([])) : [],
    ]);
    if (place !== state.wanted || target !== sphere) continue;
    await target?.setPicture(url, extent).catch(() => {
      problem = "The browser could not show this picture. Try sphgeom show with a smaller --max-width.";
      return target.setPicture();
    });
    // In the next frame of a video the object is still there. In another image it is not.
    if (state.chosen && !isFrame) target?.stepBack();
    Object.assign(state, { shown: place, pose, objects, chosen: undefined, rows: ROWS_AT_ONCE });
    notify({ image: problem });
    listObjects();
    ui.objects.scrollTop = 0;
  }
  state.loading = false;
  document.body.ariaBusy = "false";
}

function goTo(place) {
  if (place === undefined || !images.length) return;
  state.wanted = Math.max(0, Math.min(Math.trunc(place) || 0, images.length - 1));
  const { name } = images[state.wanted];
  ui.number.value = state.wanted + 1;
  ui.name.textContent = ui.name.title = name;
  document.title = `${name} – ${index.title}`;
  location.replace(`#${state.wanted + 1}`);
  enableSteps();
  catchUp();
}

const nextStop = () => state.stops.find((place) => place > state.wanted);
const previousStop = () => state.stops.findLast((place) => place < state.wanted);

function enableSteps() {
  ui.next.disabled = nextStop() === undefined;
  ui.previous.disabled = previousStop() === undefined;
}

// An object with no score is ground truth, which no threshold hides.
const passes = (kind, score) => classes[kind].box.checked && (score === null || score >= state.least);
const passing = () => state.objects.filter(({ kind, score }) => passes(kind, score));

function findStops() {
  const folded = (text) => text.normalize().toLowerCase();
  const text = folded(ui.search.value);
  state.stops = [...images.keys()].filter((place) => {
    const { name, best } = images[place];
    if (text && !folded(name).includes(text)) return false;
    return !ui.skip.checked || best.some(([kind, score]) => passes(kind, score));
  });
  const all = state.stops.length === images.length;
  ui.passing.textContent = all ? "" : `${state.stops.length} of ${images.length} match`;
  enableSteps();
}

function listObjects() {
  const objects = passing();
  if (!objects.includes(state.chosen)) state.chosen = undefined;
  ui.objects.replaceChildren(...objects.slice(0, state.rows).map((object) => {
    const { tags, box: [lon, lat], scored } = object;
    const facts = [...tags, state.pose && bearing(lon, lat, state.pose), scored];
    const detail = element("span", { className: "detail" }, facts.filter(Boolean).join(" · "));
    object.row = element("button", { onclick: () => choose(object) }, ...nameAndSwatch(object), detail);
    object.row.ariaCurrent = String(object === state.chosen);
    return element("li", {}, object.row);
  }));
  ui.more.hidden = objects.length <= state.rows;
  const all = objects.length === state.objects.length;
  ui.count.textContent = all ? objects.length : `${objects.length} of ${state.objects.length}`;
  sphere?.setObjects(state.hidden ? [] : objects, state.chosen);
}

function choose(object) {
  const focused = ui.objects.contains(document.activeElement);
  state.chosen = object;
  state.rows = Math.max(state.rows, passing().indexOf(object) + 1);
  listObjects();
  if (!object) return;
  object.row.scrollIntoView({ block: "nearest" });
  if (focused) object.row.focus();
  sphere?.turnTo(object.box);
}

function stepObject(step) {
  const objects = passing();
  const place = objects.indexOf(state.chosen);
  choose(objects.at((place < 0 ? Math.min(step, 0) : place + step) % objects.length));
}

function refilter() {
  findStops();
  listObjects();
}

function tickClasses(wanted) {
  for (const each of classes) each.box.checked = wanted(each);
  refilter();
}

function setUpFilters() {
  for (const each of classes) {
    each.box = element("input", { type: "checkbox", checked: true, onchange: refilter });
    const count = element("span", { className: "detail", title: "In all images" }, each.count);
    const onclick = () => tickClasses((other) => other === each);
    ui.classes.append(element("li", {},
      element("label", {}, each.box, ...nameAndSwatch(each), count),
      element("button", { onclick, ariaLabel: `Only ${each.name}` }, "only")));
  }
  ui.all.onclick = () => tickClasses(() => true);
  ui.none.onclick = () => tickClasses(() => false);

  ui.scores.hidden = !index.scoreRange;
  const [min, max] = index.scoreRange ?? [0, 1];
  const fields = [ui.least, ui["least-typed"]];
  for (const field of fields) {
    Object.assign(field, { min, max, step: (max - min) / 100, value: min });
    field.oninput = () => {
      state.least = field.value === "" ? -Infinity : field.valueAsNumber;
      fields.find((other) => other !== field).value = field.value || min;
      refilter();
    };
  }
  ui.search.oninput = ui.skip.onchange = () => {
    findStops();
    if (!state.stops.includes(state.wanted)) goTo(nextStop() ?? state.stops[0]);
  };
}

function setUpSteps() {
  const keys = {
    n: () => goTo(nextStop()),
    p: () => goTo(previousStop()),
    j: () => stepObject(1),
    k: () => stepObject(-1),
    h: () => ((state.hidden = !state.hidden), listObjects()),
    "+": () => sphere?.zoomBy(8),
    "=": () => sphere?.zoomBy(8),
    "-": () => sphere?.zoomBy(-8),
    escape: () => choose(undefined),
  };
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (!isTyping(event)) keys[event.key.toLowerCase()]?.();
    else if (event.key === "Enter") event.target.blur();
  });
  [ui.next.onclick, ui.previous.onclick] = [keys.n, keys.p];
  ui.more.onclick = () => ((state.rows += 5 * ROWS_AT_ONCE), listObjects());
  ui.number.onchange = () => goTo(ui.number.value - 1);
  ui.total.textContent = ui.number.max = images.length;
  // Our own change of the address arrives late, and would wipe out a number being typed.
  addEventListener("hashchange", () => location.hash !== `#${state.wanted + 1}` && followAddress());
}

const followAddress = () => goTo(location.hash.slice(1) - 1);

function showFacing({ lon, lat }) {
  ui.facing.textContent = state.pose ? `Facing ${bearing(lon, lat, state.pose)}` : "";
}

async function setUpSphere() {
  const slow = setTimeout(() => notify({ viewer: OFFLINE }), PATIENCE_MS);
  try {
    sphere = new Sphere(await loadViewerLibrary(), ui.sphere, { onPick: choose, onLook: showFacing });
    notify({ viewer: "" });
    state.shown = undefined;
    catchUp();
  } catch (error) {
    notify({ viewer: error.message });
  } finally {
    clearTimeout(slow);
  }
}

setUpFilters();
setUpSteps();
findStops();
followAddress();
if (images.length) setUpSphere();
else notify({ image: "These labels name no images." });
