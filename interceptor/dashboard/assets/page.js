// Polls the snapshot, keeps the last minutes of it, and draws the page.

const pollEvery = 1000;
const samplesKept = 300;
const limitsKept = 20; // in each sample, the fullest
const counters = ["served", "failed", "refused", "wouldRefuse", "degraded"];

const views = new Map(); // by the name of the side
let shown; // the last snapshot
let paused = false;

// viewOf returns the section of a side, with what the reader has chosen in it.
function viewOf(side) {
  if (views.has(side.name)) return views.get(side.name);
  const root = $("#side").content.firstElementChild.cloneNode(true);
  const view = { root, samples: [], filter: "", rows: rowsAtFirst };
  const on = (selector, type, change) => $(selector, root).addEventListener(type, (event) => {
    change(event.target, event);
    draw();
  });
  on("input", "input", (input) => { view.filter = input.value.trim().toLowerCase(); });
  on(".tables", "click", (target) => { if (target.matches("button")) view.rows *= 4; });
  on(".plots", "pointerleave", () => { view.cursor = undefined; });
  on(".plots", "pointermove", (target, event) => {
    const box = target.closest("svg")?.getBoundingClientRect();
    view.cursor = box && (event.clientX - box.left) / box.width;
  });
  root.id = side.name.toLowerCase();
  $(".pair").before(root);
  views.set(side.name, view);
  return view;
}

// record adds a sample of a side. It compares counters method by method, since
// a method that is forgotten takes its counts out of any total.
function record(side, time) {
  const view = viewOf(side);
  const before = view.last;
  const methods = new Map(side.methods.map((method) => [JSON.stringify([method.target, method.method]), method]));
  view.last = { time, methods };
  if (!before || time <= before.time) return;

  const limits = side.limits.toSorted(fullestFirst).slice(0, limitsKept);
  const sample = { time, limits, backlog: sum(side.streams, (stream) => stream.backlog) };
  for (const counter of counters) {
    const added = ([key, method]) => Math.max(0, (method[counter] ?? 0) - (before.methods.get(key)?.[counter] ?? 0));
    sample[counter] = (1e3 * sum([...methods], added)) / (time - before.time);
  }
  view.samples = [...view.samples.filter((old) => old.time > time - samplesKept * pollEvery), sample].slice(-samplesKept);
}

function fullestFirst(a, b) {
  const use = ({ inFlight = 0, queued = 0, limit = 1e9 }) => (inFlight + queued) / limit;
  return use(b) - use(a);
}

function plots(side, { samples, cursor }) {
  const client = side.name === "Client";
  const seen = (key) => samples.some((sample) => sample[key] > 0);
  const line = (name, key, tone, dashed) => ({ name, tone, dashed, of: (sample) => sample[key] });
  // Of all the limits, the one that came nearest to being met.
  const name = samples.flatMap((sample) => sample.limits.slice(0, 1)).sort(fullestFirst)[0]?.name;
  const ofLimit = (key) => (sample) => sample.limits.find((limit) => limit.name === name)?.[key];
  return [
    plot("Calls a second", "", samples, [
      line("served", "served", "good"),
      seen("failed") && line("failed", "failed", "bad"),
      line(client ? "refused" : "shed", "refused", "wary"),
      seen("wouldRefuse") && line("would refuse", "wouldRefuse", "other", true),
      client && line("degraded", "degraded", "calm", true),
    ].filter(Boolean), cursor),
    plot("In flight", name, samples, [
      { name: "in flight", tone: "calm", of: ofLimit("inFlight") },
      { name: "queued", tone: "wary", of: ofLimit("queued") },
      { name: "limit", tone: "faint", of: ofLimit("limit"), limit: true, dashed: true },
    ], cursor),
    seen("backlog") && plot("Stream backlog", "", samples, [line("messages", "backlog", "other")], cursor),
  ];
}

function notes(side) {
  const note = (label, names) => names.length > 0 &&
    h("p", h("b", `${label}: `), names.slice(0, 20).join(", "), names.length > 20 && ` and ${count(names.length - 20)} more`);
  return [
    note("The config was not reloaded, and the running one stays", side.reloadError?.split("\n") ?? []),
    note("Endpoints left out", side.ejected.map((e) => `${e.endpoint} of ${e.target} (${e.why})`)),
    note("Rules that have matched no method", side.unmatched),
  ];
}

function summary(sides) {
  const lately = (name, counter) => views.get(name)?.samples.slice(-2).some((sample) => sample[counter] > 0);
  const open = sum(sides, (side) => side.methods.filter((method) => tripped(method) && !method.shadow).length);
  const ejected = sum(sides, (side) => side.ejected.length);
  const troubles = [
    open > 0 && pill("bad", `${plural(open, "breaker")} open`),
    ejected > 0 && pill("wary", `${plural(ejected, "endpoint")} left out`),
    !open && lately("Client", "failed") && pill("bad", "Calls are failing"),
    !open && lately("Client", "refused") && pill("wary", "Calls are refused"),
    lately("Server", "refused") && pill("wary", "Shedding load"),
    sides.some((side) => side.reloadError) && pill("wary", "Config not reloaded"),
    sides.some((side) => lately(side.name, "wouldRefuse")) && pill("other", "Shadow mode would refuse calls"),
  ].filter(Boolean);
  return troubles.length ? troubles : [pill("good", "Nothing is being refused")];
}

function draw() {
  for (const side of shown.sides) {
    const view = viewOf(side);
    patch($("h2", view.root), [h("span", side.name),
      h("small", `calls that this process ${side.name === "Client" ? "makes" : "answers"}`)]);
    patch($(".notes", view.root), notes(side));
    patch($(".plots", view.root), plots(side, view));
    patch($(".tables", view.root), tables(side, view, Date.parse(shown.time)));
  }
  patch($("#summary"), summary(shown.sides));
  patch($("#events"), eventList(shown.events));
  patch($("#config"), configList(shown.sides));
}

function showLink(tone, text) {
  patch($("#link"), [pill(tone, text)]);
  document.body.classList.toggle("stale", tone === "bad");
}

// fetchSnapshot fills in the empty lists that the JSON leaves out.
async function fetchSnapshot() {
  // Built from the origin, as fetch refuses an address with a password in it.
  const response = await fetch(`${location.origin}${location.pathname}?format=json`, { signal: AbortSignal.timeout(10e3) });
  const { time, sides, events = [] } = await response.json();
  const empty = { limits: [], methods: [], streams: [], ejected: [], unmatched: [], config: [] };
  return { time, events, sides: sides.map((side) => ({ ...empty, ...side })) };
}

async function refresh() {
  let snapshot;
  try {
    snapshot = await fetchSnapshot();
  } catch {
    return showLink("bad", shown ? `No answer since ${clock(shown.time)}` : "No answer");
  }
  if (paused) return;
  shown = snapshot;
  for (const side of shown.sides) record(side, Date.parse(shown.time));
  showLink("faint", `Live · ${clock(shown.time)}`);
  draw();
}

$("#pause").addEventListener("click", (event) => {
  paused = !paused;
  event.target.textContent = paused ? "Resume" : "Pause";
  if (paused && shown) showLink("wary", `Paused at ${clock(shown.time)}`);
});

for (;;) {
  const next = new Promise((resolve) => setTimeout(resolve, pollEvery));
  if (!paused) await refresh();
  await next;
}
