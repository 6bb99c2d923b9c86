// Plots of samples over time.

const shortestSpan = 30e3;
const longestStep = 5e3;

// runsOf returns the stretches of samples that are to be drawn. It also breaks
// them where the page was not looking.
function runsOf(samples, drawn) {
  const runs = [];
  samples.forEach((sample, i) => {
    if (!drawn(sample)) return;
    const before = samples[i - 1];
    if (!before || !drawn(before) || sample.time - before.time > longestStep) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

// ceiling returns a round number, at least n, whose half is whole.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= n);
}

// plot draws lines of { name, tone, of(sample), limit, dashed } over samples,
// which are in order of time. The legend reads the sample under the cursor, a
// share of the width, or else the last one.
function plot(title, subtitle, samples, lines, cursor) {
  const end = samples.at(-1)?.time ?? 0;
  const span = Math.max(shortestSpan, end - (samples[0]?.time ?? 0));
  const x = (sample) => 100 - (100 * (end - sample.time)) / span;
  const peak = (line) => Math.max(0, ...samples.map((sample) => line.of(sample) ?? 0));

  // A limit far above the traffic would flatten it, so it stays off the scale.
  const traffic = Math.max(...lines.filter((line) => !line.limit).map(peak));
  const near = (value) => value > 0 && value <= 10 * Math.max(traffic, 2);
  const limits = lines.filter((line) => line.limit).flatMap((line) => samples.map(line.of));
  const top = ceiling(Math.max(traffic, ...limits.filter(near)));
  const y = (value) => 100 - (100 * value) / top;

  const paths = lines.filter((line, i) => i === 0 || peak(line) > 0).map((line) => {
    const runs = runsOf(samples, (sample) => !line.limit || near(line.of(sample)));
    // "h0" makes a dot of a lone sample.
    const trace = (run) => `M${run.map((sample) => `${x(sample).toFixed(2)} ${y(line.of(sample) ?? 0).toFixed(2)}`).join("L")}h0`;
    const d = runs.map(trace).join("");
    if (line.dashed) return h(`path.dashed.${line.tone}`, { d });
    const area = runs.map((run) => `${trace(run)}V100H${x(run[0]).toFixed(2)}Z`).join("");
    return [h(`path.area.${line.tone}`, { d: area }), h(`path.${line.tone}`, { d })];
  });

  const pointed = cursor !== undefined && samples.find((sample) => x(sample) >= 100 * cursor);
  const read = pointed || samples.at(-1);
  const value = (line) => {
    const n = read && line.of(read);
    return !read ? "–" : line.limit ? (n ? count(n) : "none") : short.format(+(n ?? 0).toFixed(n < 10 ? 1 : 0));
  };

  return h("figure.card",
    h("h3", title, h("small", pointed ? `at ${clock(pointed.time)}` : subtitle)),
    h("div.legend", lines.map((line) =>
      h(`span.${line.tone}.${line.dashed ? "dashed" : ""}`, `${line.name} `, h("b", value(line))))),
    h("div.axes",
      h("div.scale", [top, top / 2, 0].map((n) => h("span", short.format(n)))),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        paths,
        pointed && h("path.cursor", { d: `M${x(pointed)} 0V100` })),
      h("div.times", h("span", `${duration(Math.round(span / 1e3) * 1e3)} ago`), h("span", "now"))));
}
