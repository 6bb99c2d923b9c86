// Tables of methods and streams, the events and the config.

const rowsAtFirst = 12;
const breakerTones = { closed: "good", "half-open": "wary", open: "bad" };
const tripped = (method) => method.breaker && method.breaker !== "closed";

const clipped = (text) => (text.length > 120 ? `${text.slice(0, 120)}…` : text);

// named shows "/pkg.Service/Method" with the last part in bold.
function named(method) {
  const cut = method.lastIndexOf("/") + 1;
  return [clipped(method.slice(method.startsWith("/") ? 1 : 0, cut)), h("b", clipped(method.slice(cut)))];
}

// A column is { name, kind, cell(row) }, and may have tone(row).
const numbers = (name, key, tone, format = count) => ({
  name, kind: "number", key,
  cell: (row) => (row[key] ? format(row[key]) : "–"),
  tone: (row) => (row[key] ? tone : "faint"),
});

const latency = numbers("Latency", "latencyMs", "", duration);
const latencyColumn = { ...latency, cell: (row) => [latency.cell(row), row.p99Ms && h("small", `p99 ${duration(row.p99Ms)}`)] };

const methodColumn = (name) => ({ name, cell: (row) => [named(row.method), row.target && h("small", row.target)] });

const breakerColumn = (now) => ({
  name: "Breaker", kind: "state",
  cell(method) {
    if (!method.breaker) return pill("faint", "off");
    const wait = Date.parse(method.openUntil) - now;
    return h("div",
      pill(breakerTones[method.breaker], `${method.forced ? "forced " : ""}${method.breaker}`),
      method.shadow && pill("other", "shadow"),
      h("small",
        method.since && `${clock(method.since)} · `, method.why,
        wait > 0 && h("b", ` (${duration(Math.ceil(wait / 1e3) * 1e3)} left)`)));
  },
});

const shedderColumn = {
  name: "Shedder", kind: "state",
  cell: (method) => h("div",
    method.shedding ? pill("wary", "shedding") : pill("good", "passing"),
    method.shadow && pill("other", "shadow"),
    method.limit && h("small", `limit ${count(method.limit)} in flight`)),
};

function methodColumns(side, now) {
  const used = (column) => side.methods.some((method) => method[column.key]) && column;
  return [
    methodColumn("Method"),
    side.name === "Client" ? breakerColumn(now) : shedderColumn,
    numbers("Served", "served"),
    used(numbers("Failed", "failed", "bad")),
    numbers(side.name === "Client" ? "Refused" : "Shed", "refused", "wary"),
    used(numbers("Would refuse", "wouldRefuse", "other")),
    used(numbers("Degraded", "degraded", "calm")),
    used(numbers("Would degrade", "wouldDegrade", "other")),
    used(numbers("Would time out", "wouldTimeOut", "other")),
    used(numbers("Peak", "peakInFlight")),
    used(latencyColumn),
  ].filter(Boolean);
}

const streamColumns = [
  methodColumn("Stream"),
  numbers("Open", "open"),
  numbers("Demand", "demand"),
  numbers("Backlog", "backlog"),
  numbers("Bytes held", "backlogBytes"),
  numbers("Dropped", "dropped", "wary"),
  numbers("Stalls", "stalls", "bad"),
];

// table shows the first rows that match the view's filter, and offers more.
function table(columns, all, view) {
  const rows = all.filter((row) => `${row.method} ${row.target ?? ""}`.toLowerCase().includes(view.filter));
  if (!rows.length) return all.length > 0 && h("div.card.empty", `No ${columns[0].name.toLowerCase()} matches the filter.`);
  return h("div.card",
    h("table",
      h("thead", h("tr", columns.map((column) => h(`th.${column.kind ?? ""}`, { scope: "col" }, column.name)))),
      h("tbody", rows.slice(0, view.rows).map((row) => h("tr", columns.map((column) =>
        h(`td.${column.kind ?? ""}.${column.tone?.(row) ?? ""}`, { "data-name": column.name }, column.cell(row))))))),
    rows.length > view.rows && h("div.more",
      h("small", `${count(view.rows)} of ${count(rows.length)}, those in trouble first`),
      h("button", { type: "button" }, "Show more")));
}

function tables(side, view, now) {
  const harm = (method) => (method.failed ?? 0) + (method.refused ?? 0) + (method.wouldRefuse ?? 0) > 0;
  const trouble = (method) => 2 * Boolean(tripped(method) || method.shedding) + harm(method);
  const lagging = (stream) => Boolean(stream.stalls || stream.dropped);
  const worstFirst = (rows, score) => rows.toSorted((a, b) => score(b) - score(a));
  return [
    table(methodColumns(side, now), worstFirst(side.methods, trouble), view),
    table(streamColumns, worstFirst(side.streams, lagging), view),
    side.methods.length + side.streams.length === 0 && h("div.card.empty", "No calls yet."),
  ];
}

function eventList(events) {
  if (!events.length) return [h("li.empty", "Nothing has changed state yet.")];
  return events.toReversed().map((event) => h("li",
    h("time", { title: event.time }, clock(event.time)),
    h("div",
      h(`b.${event.policy === "breaker" && event.to === "half-open" ? "wary" : event.worse ? "bad" : "good"}`,
        `${event.policy}: ${event.from ? `${event.from} → ` : ""}${event.to}${event.shadow ? " (shadow)" : ""}`),
      [clipped(event.method ?? "").replace(/^\//, ""), event.endpoint].filter(Boolean).join(" at "),
      h("small", [event.why, event.target].filter(Boolean).join(" · ")))));
}

const settingsShown = 300;

function configList(sides) {
  return sides.map(({ name, config }) => h("div",
    h("h3", name, h("small", config.length ? "where it differs from the defaults" : "has the defaults")),
    h("dl", config.slice(0, settingsShown).map((setting, i) => [
      setting.rule !== config[i - 1]?.rule && h("dt.rule", named(setting.rule)),
      h("dt", setting.name), h("dd", setting.value)])),
    config.length > settingsShown && h("small", `${count(config.length - settingsShown)} more are in the JSON.`)));
}
