"use strict";

const SHOWN_TRIALS = 2000;
const NARROW_PIXELS = 520;

function draw(target, figure) {
  const layout = {
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: "system-ui, sans-serif", size: 11, color: "#1c2530" },
    legend: { orientation: "h", xref: "container", yref: "container", x: 0, y: 1, yanchor: "top", traceorder: "normal" },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    showlegend: false,
    ...figure.layout,
  };
  if (target.clientWidth < NARROW_PIXELS && layout.yaxis?.ticktext) {
    // Whole labels would leave the bars no room. Pointing at a bar still shows its name.
    const ticktext = layout.yaxis.ticktext.map((text) => (text.length > 18 ? `${text.slice(0, 11)}…${text.slice(-6)}` : text));
    layout.yaxis = { ...layout.yaxis, ticktext };
  }
  Plotly.newPlot(target, figure.data, layout, { displayModeBar: false, responsive: true });
}

// Text only ever enters the page through textContent, so names can't become markup.
function add(parent, tag, text = "", className = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  child.className = className;
  return child;
}

function sortBy(heading) {
  const table = heading.closest("table");
  const numeric = heading.classList.contains("number");
  const previous = heading.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : numeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const keyed = [...table.tBodies].map((body) => {
    const cell = body.rows[0].cells[heading.cellIndex];
    return { body, key: numeric ? parseFloat(cell.dataset.value) : cell.textContent };
  });
  keyed.sort((a, b) => {
    const missing = Number.isNaN(a.key) - Number.isNaN(b.key);
    return missing || (descending ? -1 : 1) * ((a.key > b.key) - (a.key < b.key));
  });
  for (const { body } of keyed) table.appendChild(body);
}

function filter(input) {
  const wanted = input.value.trim().toLowerCase();
  for (const body of document.getElementById(input.dataset.filters).tBodies) {
    body.hidden = !`${body.rows[0].textContent} ${body.dataset.words ?? ""}`.toLowerCase().includes(wanted);
  }
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function drawTrials(parent, trials) {
  const timed = trials.map((trial, index) => ({ index, outcome: trial[3], ms: trial[4] })).filter((each) => each.ms);
  if (timed.length < 2) return;
  const series = (name, mode, color, points) => ({
    name,
    mode,
    x: points.map((point) => point.index + 1),
    y: points.map((point) => point.ms),
    marker: { color, size: 6 },
    line: { color, shape: "hv" },
  });
  const best = timed.filter((each) => each.outcome === "new best");
  const times = timed.map((each) => each.ms);
  const isWide = times.reduce((a, b) => Math.max(a, b)) > 10 * times.reduce((a, b) => Math.min(a, b));
  const scale = isWide ? { type: "log", dtick: "D2", tickformat: "~r", minorloglabels: "complete" } : { rangemode: "tozero" };
  draw(add(parent, "div"), {
    data: [series("Candidates", "markers", "#8dbbe8", timed), series("New best", "lines+markers", "#16876a", best)],
    layout: {
      height: 220,
      showlegend: true,
      xaxis: { title: { text: "Candidate" }, automargin: true, dtick: Math.ceil(trials.length / 12) },
      yaxis: { title: { text: "ms a call" }, automargin: true, exponentformat: "none", ...scale },
    },
  });
}

function listTrials(parent, trials) {
  const table = add(add(parent, "div", "", "scroll"), "table");
  const header = add(table, "tr");
  for (const name of ["Trial", "Variant", "Outcome", "ms a call", "Build s", "Decisions"]) add(header, "th", name);
  for (const [number, origin, variant, outcome, ms, build, decisions, error] of trials.slice(0, SHOWN_TRIALS)) {
    const row = add(table, "tr");
    for (const cell of [origin === "search" ? number : origin, variant, outcome, ms, build]) {
      add(row, "td", cell ?? "n/a", "word");
    }
    const last = add(row, "td", decisions, "key");
    if (error) add(last, "pre", error);
  }
  if (trials.length > SHOWN_TRIALS) add(parent, "p", `These are the first ${SHOWN_TRIALS}; trials.parquet has all.`);
}

async function toggleTask(button) {
  const body = button.closest("tbody");
  const opening = button.getAttribute("aria-expanded") === "false";
  button.setAttribute("aria-expanded", opening);
  if (body.rows.length > 1) {
    body.rows[1].hidden = !opening;
    return;
  }
  const spanning = add(add(body, "tr", "", "opened"), "td");
  spanning.colSpan = body.rows[0].cells.length;
  const cell = add(spanning, "div");
  const details = await unpack(body.dataset.details);
  const facts = add(cell, "dl");
  for (const [name, value] of Object.entries(details.facts)) {
    const fact = add(facts, "div");
    add(fact, "dt", name);
    add(fact, "dd", value);
  }
  for (const failure of document.querySelectorAll("main > .failure")) {
    if (failure.dataset.task === button.textContent) cell.appendChild(failure.cloneNode(true)).open = true;
  }
  drawTrials(cell, details.trials);
  if (details.trials.length) listTrials(cell, details.trials);
  if (details.schedule) {
    const schedule = add(cell, "details");
    add(schedule, "summary", "The best schedule");
    add(schedule, "pre", details.schedule);
  }
}

for (const chart of document.querySelectorAll(".chart")) draw(chart, JSON.parse(chart.nextElementSibling.textContent));
for (const heading of document.querySelectorAll(".sortable > thead th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
for (const input of document.querySelectorAll("[data-filters]")) input.addEventListener("input", () => filter(input));
for (const button of document.querySelectorAll(".task")) button.addEventListener("click", () => toggleTask(button));
