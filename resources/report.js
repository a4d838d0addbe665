"use strict";
// The plots of the HTML report. Text from the job reaches the page only as textContent or fillText.

const data = JSON.parse(document.getElementById("data").textContent);
const LEFT = 68; // room for the value labels
const whole = { start: data.start, end: Math.max(data.end, data.start + 0.001) };
let view = { ...whole };
let cursor = null;
let dragFrom = null;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

const UNITS = {
  percent: [[1, "%"]],
  watts: [[1, "W"]],
  celsius: [[1, "°C"]],
  bytes: [[2 ** 40, " TiB"], [2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]],
  seconds: [[1, " s"], [1e-3, " ms"], [1e-6, " µs"]],
  count: [[1, ""]],
  number: [[1, ""]],
};
const unitFor = (value, unit) => UNITS[unit].find(([size]) => value >= size) ?? UNITS[unit].at(-1);

function formatValue(value, unit) {
  const isExtreme = value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e6);
  if (unit === "number" && isExtreme) return Number(value.toPrecision(4)).toExponential();
  const [size, name] = unitFor(value, unit);
  const digits = unit === "count" ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 };
  return (value / size).toLocaleString("en", digits) + name;
}

function formatTime(t, precision) {
  const decimals = clamp(Math.ceil(-Math.log10(precision) - 1e-9), 0, 6);
  const rounded = Number(t.toFixed(decimals));
  if (whole.end < 120) return `${rounded.toFixed(decimals)} s`;
  const pad = (text) => text.replace(/^\d(?!\d)/, "0$&");
  const minutes = pad(String(Math.floor(rounded / 60) % 60));
  return `${Math.floor(rounded / 3600)}:${minutes}:${pad((rounded % 60).toFixed(decimals))}`;
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function timeTicks(width) {
  const least = ((view.end - view.start) * 95) / Math.max(width - LEFT, 95);
  const steps = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
  const step = least <= 5 ? roundStep(least)
    : steps.find((size) => size >= least) ?? 86400 * roundStep(Math.max(least / 86400, 1));
  const ticks = [];
  for (let n = Math.ceil(view.start / step); n * step <= view.end; n++) ticks.push(n * step);
  return { ticks, step };
}

function firstAtOrAfter(times, t) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] < t) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Unbroken runs of pixel columns. Each keeps its extremes, so that a spike survives any zoom.
function columns(line, span, x) {
  const first = Math.max(firstAtOrAfter(line.t, span.start) - 1, 0);
  const last = Math.min(firstAtOrAfter(line.t, span.end), line.t.length - 1);
  const runs = [];
  for (let i = first; i <= last; i++) {
    if (i === first || line.gaps.has(i)) runs.push([]);
    const run = runs.at(-1);
    const place = x(line.t[i]);
    if (Math.floor(run.at(-1)?.x) !== Math.floor(place)) {
      run.push({ x: place, low: Infinity, high: -Infinity, total: 0, count: 0 });
    }
    const column = run.at(-1);
    const count = line.count?.[i] ?? 1;
    column.low = Math.min(column.low, (line.low ?? line.mean)[i]);
    column.high = Math.max(column.high, (line.high ?? line.mean)[i]);
    column.total += line.mean[i] * count;
    column.count += count;
  }
  return runs;
}

function surface(canvas, span) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.lineJoin = "round";
  const x = (t) => LEFT + ((t - span.start) / (span.end - span.start)) * (width - LEFT);
  const fill = (name, alpha, ...rectangle) => {
    Object.assign(pen, { fillStyle: colour(name), globalAlpha: alpha });
    pen.fillRect(...rectangle);
    pen.globalAlpha = 1;
  };
  const write = (text, left, top, align, name = "muted") => {
    Object.assign(pen, { fillStyle: colour(name), textAlign: align });
    pen.fillText(text, left, top);
  };
  const clip = () => {
    pen.rect(LEFT, 0, width - LEFT, height);
    pen.clip();
  };
  return { pen, width, height, x, fill, write, clip };
}

function drawRuns({ pen }, runs, y, line) {
  pen.strokeStyle = pen.fillStyle = colour(line.colour);
  pen.setLineDash(line.dashed ? [5, 3] : []);
  pen.lineWidth = 1.25;
  for (const run of runs) {
    pen.globalAlpha = 0.45;
    for (const column of run) {
      pen.fillRect(Math.floor(column.x), y(column.high), 1, y(column.low) - y(column.high));
    }
    pen.globalAlpha = 1;
    pen.beginPath();
    for (const column of run) pen.lineTo(column.x, y(column.total / column.count));
    pen.stroke();
    if (run.length === 1) pen.fillRect(run[0].x - 1.5, y(run[0].total / run[0].count) - 1.5, 3, 3);
  }
}

function valueScale(runs, unit, height, margin) {
  const all = runs.flat(2);
  let low = all.reduce((least, column) => Math.min(least, column.low), Infinity);
  let high = all.reduce((most, column) => Math.max(most, column.high), unit === "number" ? -Infinity : 0);
  // A rare long step, such as a checkpoint's, would flatten all the others.
  const usual = all.map((column) => column.high).sort((a, b) => a - b)[Math.floor(all.length * 0.95)];
  const offScale = unit === "seconds" && usual > 0 && high > 10 * usual ? high : null;
  if (offScale) high = 3 * usual;
  // A flat line must look flat, so the scale never shrinks to the size of its noise.
  if (unit === "number") low = Math.min(low, high - Math.abs(high) * 0.01);
  else low = unit === "bytes" ? Math.min(low, high * 0.9) : 0;
  const [size] = unitFor(high, unit);
  const least = (high - low || size) / size / Math.max(Math.floor(height / 34), 2);
  const step = size * roundStep(unit === "count" ? Math.max(least, 1) : least);
  low = Math.floor(low / step) * step;
  high = Math.max(Math.ceil(high / step) * step, low + step);
  const y = (value) => height - margin - ((value - low) / (high - low)) * (height - 2 * margin);
  const ticks = Array.from({ length: Math.round((high - low) / step) + 1 }, (_, n) => (Math.round(low / step) + n) * step);
  return { y, ticks, offScale };
}

function drawMarks({ pen, width, height, x, fill, write }, withLabels) {
  let free = LEFT;
  const label = (text, left, name) => {
    if (!withLabels || left < free || left > width - 30) return;
    write(text, left + 5, 16, "left", name);
    free = left + pen.measureText(text).width + 10;
  };
  const marks = [...data.findings.map((finding) => ({ ...finding, t: finding.since })), ...data.events];
  for (const mark of marks.sort((a, b) => a.t - b.t)) {
    if (mark.severity) {
      if (mark.until < view.start || mark.since > view.end) continue;
      fill(mark.severity, 0.06, x(mark.since), 0, Math.max(x(mark.until) - x(mark.since), 2), height);
      label(`${mark.severity}: ${mark.kind}`, Math.max(x(mark.since), free), mark.severity);
    } else if (mark.kind !== "end") {
      const name = mark.kind === "remedy" ? "healthy" : "muted";
      for (let top = 0; top < height; top += 7) fill(name, 0.8, Math.floor(x(mark.t)), top, 1, 4);
      label(mark.text.length > 30 ? `${mark.text.slice(0, 29)}…` : mark.text, x(mark.t), name);
    }
  }
}

function readOut(line, unit, reach) {
  const t = cursor ?? view.end;
  const after = firstAtOrAfter(line.t, t);
  const before = Math.max(after - 1, 0);
  const nearest = after < line.t.length && line.t[after] - t < t - line.t[before] ? after : before;
  if (unit === "number" && cursor === null) {
    // A metric may be logged only once an epoch, and stands until the next time.
    const last = line.t[after] === t ? after : after - 1;
    line.output.textContent = last < 0 ? "–" : formatValue(line.mean[last], unit);
    return;
  }
  const onLine = after > 0 && after < line.t.length && !line.gaps.has(after);
  const known = onLine || Math.abs(line.t[nearest] - t) <= (cursor === null ? Math.max(reach, 2) : reach);
  line.output.textContent = known ? formatValue(line.mean[nearest], unit) : "–";
}

function drawTrack(track, index) {
  const plot = surface(track.canvas, view);
  const { width, height, x, fill, write } = plot;
  const runs = track.lines.map((line) => columns(line, view, x));
  const { y, ticks, offScale } = valueScale(runs, track.unit, height, 7);
  track.note.textContent = offScale ? `▲ off the scale, up to ${formatValue(offScale, track.unit)}` : "";
  for (const value of ticks) {
    fill("grid", 1, LEFT, Math.floor(y(value)), width, 1);
    write(value ? formatValue(value, track.unit) : "0", LEFT - 8, y(value), "right");
  }
  plot.clip();
  for (const t of timeTicks(width).ticks) fill("grid", 1, Math.floor(x(t)), 0, 1, height);
  drawMarks(plot, index === 0);
  for (let i = runs.length - 1; i >= 0; i--) drawRuns(plot, runs[i], y, track.lines[i]);
  if (cursor !== null) fill("text", 0.6, Math.floor(x(cursor)), 0, 1, height);
  if (dragFrom !== null) fill("accent", 0.15, x(dragFrom), 0, x(cursor) - x(dragFrom), height);
  for (const line of track.lines) readOut(line, track.unit, (view.end - view.start) / 100);
}

// What the job was doing, and where its epochs began. A name is written only where it fits.
function drawStrip() {
  const { pen, height, x, fill, write, clip } = surface(byId("strip"), view);
  const name = (text, left, right, tone) => {
    left = Math.max(left, LEFT) + 4;
    if (left + pen.measureText(text).width < right) write(text, left, height / 2, "left", tone);
  };
  clip();
  for (const { start, end, label, hue } of data.bands) {
    const isTraining = label === "training";
    fill(hue, isTraining ? 0.1 : 0.35, x(start), 0, Math.max(x(end) - x(start), 1), height);
    if (!isTraining || !data.epochs.length) name(label, x(start), x(end), "text");
  }
  data.epochs.forEach((epoch, index) => {
    const pause = data.bands.find((band) => band.label !== "training" && band.end > epoch.x + 0.3);
    const next = Math.min(data.epochs[index + 1]?.x ?? view.end, pause?.start ?? view.end);
    fill("muted", 1, Math.floor(x(epoch.x)), 0, 1, height);
    name(epoch.label, x(epoch.x), x(next), "muted");
  });
}

function drawAxis() {
  const { width, x, write, fill } = surface(byId("axis"), view);
  const { ticks, step } = timeTicks(width);
  for (const t of ticks) if (x(t) < width - 24) write(formatTime(t, step), x(t), 11, "center");
  if (cursor === null) return;
  const middle = Math.min(x(cursor), width - 42);
  fill("text", 1, middle - 42, 2, 84, 17);
  write(formatTime(cursor, step / 20), middle, 11, "center", "card");
}

function drawOverview() {
  const plot = surface(byId("overview"), whole);
  const { width, height, x, fill } = plot;
  const [{ unit, lines: [line] }] = data.tracks;
  const runs = columns(line, whole, x);
  plot.clip();
  fill("page", 1, LEFT, 0, width, height);
  const [left, right] = [x(view.start), Math.max(x(view.end), x(view.start) + 2)];
  fill("accent", 0.12, left, 0, right - left, height);
  for (const edge of [left, right - 1]) fill("accent", 1, edge, 0, 1, height);
  drawRuns(plot, runs, valueScale([runs], unit, height, 3).y, line);
}

function draw() {
  data.tracks.filter((track) => !track.element.hidden).forEach(drawTrack);
  if (!byId("strip").hidden) drawStrip();
  drawAxis();
  drawOverview();
  const precision = (view.end - view.start) / 100;
  const range = [view.start, view.end].map((t) => formatTime(t, precision));
  byId("range").textContent = range.join(" to ");
  byId("reset").disabled = view.end - view.start >= whole.end - whole.start;
}

function show(start, end) {
  const length = clamp(end - start, 0.001, whole.end - whole.start);
  start = clamp(start, whole.start, whole.end - length);
  view = { start, end: start + length };
  draw();
}

const showAll = () => show(whole.start, whole.end);

function zoom(factor, about = cursor ?? (view.start + view.end) / 2) {
  show(about - (about - view.start) * factor, about + (view.end - about) * factor);
}

function pan(fraction) {
  const shift = (view.end - view.start) * fraction;
  show(view.start + shift, view.end + shift);
}

function timeAt(event, span) {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  return span.start + clamp((event.clientX - left - LEFT) / (width - LEFT), 0, 1) * (span.end - span.start);
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function buildTrack(track) {
  const element = add(byId("tracks"), "div", { className: `track ${track.unit}` });
  const legend = add(element, "p", { className: "legend" });
  track.note = add(add(legend, "b", { textContent: track.title }), "small");
  for (const line of track.lines) {
    const entry = add(legend, "span", { textContent: line.label });
    entry.style.setProperty("--line", `var(--${line.colour})`);
    line.output = add(entry, "output");
    line.gaps = new Set(line.gaps);
  }
  track.canvas = add(element, "canvas", { role: "img", ariaLabel: track.title });
  track.element = element;
  if (track.lines[0].colour === "metric") offerTrack(track);
}

// A job may log dozens of metrics, so all but the loss wait behind a button.
function offerTrack({ element, title }) {
  element.hidden = true;
  const button = add(byId("metrics"), "button", { type: "button", textContent: title });
  button.setAttribute("aria-pressed", false);
  button.addEventListener("click", () => {
    element.hidden = !element.hidden;
    button.setAttribute("aria-pressed", !element.hidden);
    draw();
  });
}

function listen() {
  const on = (id, type, handler) => byId(id).addEventListener(type, handler, { passive: false });
  on("strip", "pointermove", (event) => {
    const t = timeAt(event, view);
    event.currentTarget.title = data.bands.find(({ start, end }) => start <= t && t <= end)?.label ?? "";
  });
  on("tracks", "pointerdown", (event) => {
    if (event.button !== 0) return;
    dragFrom = cursor = timeAt(event, view);
    event.currentTarget.setPointerCapture(event.pointerId);
  });
  on("tracks", "pointermove", (event) => {
    cursor = timeAt(event, view);
    draw();
  });
  on("tracks", "pointerup", () => {
    const from = dragFrom;
    dragFrom = null;
    const isDrag = from !== null && Math.abs(cursor - from) > (view.end - view.start) / 300;
    if (isDrag) show(Math.min(from, cursor), Math.max(from, cursor));
    else draw();
  });
  on("tracks", "pointerleave", () => {
    cursor = dragFrom = null;
    draw();
  });
  on("tracks", "dblclick", showAll);
  on("tracks", "wheel", (event) => {
    // A plain wheel is left to scroll the page.
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -40, 40) / 120), timeAt(event, view));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / 1000);
    else return;
    event.preventDefault();
  });
  for (const type of ["pointerdown", "pointermove"]) {
    on("overview", type, (event) => {
      const [middle, half] = [timeAt(event, whole), (view.end - view.start) / 2];
      if (event.buttons) show(middle - half, middle + half);
    });
  }
  on("reset", "click", showAll);
  const keys = { w: () => zoom(0.5), s: () => zoom(2), a: () => pan(-0.2), d: () => pan(0.2), escape: showAll };
  addEventListener("keydown", (event) => {
    if (!event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key.toLowerCase()]?.();
  });
  for (const button of document.querySelectorAll("[data-finding]")) {
    button.addEventListener("click", () => {
      const { since, until } = data.findings[button.dataset.finding];
      const margin = Math.max((until - since) / 20, 0.5);
      show(since - margin, until + margin);
      byId("timeline").scrollIntoView({ block: "nearest", behavior: "smooth" });
    });
  }
  new ResizeObserver(draw).observe(byId("tracks"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

if (data.tracks.length) {
  data.tracks.forEach(buildTrack);
  byId("strip").hidden = !data.bands.length && !data.epochs.length;
  listen();
  draw();
}
