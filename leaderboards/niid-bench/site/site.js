"use strict";

// The page shows what its address says. Every statistic comes ready from report/site/board.py.

const ROWS_AT_FIRST = 10;
const STEPS_AT_FIRST = 30;
const LINES = 6;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const data = JSON.parse(document.getElementById("data").textContent);
const controls = document.getElementById("controls");
const fields = controls.elements;
const folds = all("details");
const views = all(".view").map((element, at) => ({
  element,
  ...data.boards[at],
  table: element.querySelector(".ranking"),
  rows: all(".ranking tbody tr", element),
}));

const DEFAULTS = { data: "0", baseline: "", filter: "", target: fields.target.defaultValue };
let state;

// The address

function readAddress() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  state = { ...DEFAULTS, sort: "", all: "", open: "", ...given };
  for (const [name, initial] of Object.entries(DEFAULTS)) {
    fields[name].value = state[name];
    if (fields[name].value !== state[name]) state[name] = fields[name].value = initial;
  }
  fields.metric.value = all("option", fields.metric).find((each) => each.defaultSelected).value;
  folds.forEach((fold, at) => (fold.open = state.open.split(".").includes(String(at))));
  show();
}

function address(values) {
  const changed = Object.entries(values).filter(([name, value]) => value !== (DEFAULTS[name] ?? ""));
  return `#${new URLSearchParams(changed)}`;
}

function remember(changes) {
  Object.assign(state, changes);
  history.replaceState(null, "", address(state));
}

function change(changes) {
  remember(changes);
  // A page that became shorter would scroll.
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
  show();
}

// Filtering

const wordsOf = (text) => text.toLowerCase().split(/[\s,()+=]+/).filter(Boolean);

for (const view of views) {
  const ofData = wordsOf(view.element.dataset.words);
  for (const row of view.rows) row.words = [...wordsOf(row.cells[0].textContent), ...ofData];
}
const knownWords = new Set(views.flatMap((view) => view.rows.flatMap((row) => row.words)));

// A whole word matches only itself, so "with" does not find "without".
function matching(view, filter) {
  const has = (row, word) =>
    knownWords.has(word) ? row.words.includes(word) : row.words.some((own) => own.includes(word));
  return view.rows.filter((row) => wordsOf(filter).every((word) => has(row, word)));
}

// Gaps and verdicts

function compare(view, rows) {
  const baseline = view.baselines[state.baseline];
  if (baseline) {
    const label = fields.baseline.selectedOptions[0].textContent;
    const same = state.baseline.startsWith("algorithm") ? "architecture" : "algorithm";
    return {
      heading: `lead over ${label}`,
      isLead: true,
      of: (rank) => baseline[rank] ?? ["", "no pair"],
      remark: `Each entry meets ${label} with the same ${same}. A lead above zero is better, and each verdict is for its row alone.`,
    };
  }
  const lacking = state.baseline ? "These data have no such baseline. " : "";
  const ranks = rows.map((row) => Number(row.dataset.rank)).sort((a, b) => a - b);
  const isRanked = (rank) => !["reference", "not ranked"].includes(view.entries[rank].verdict);
  const group = view.groups[ranks.filter(isRanked).join()];
  const best = ranks.find((rank) => (group ? group[rank] === "best" : view.entries[rank].canWin));
  if (rows.length === view.rows.length || (!group && view.entries[best]?.verdict === "best")) {
    const of = (rank) => [view.entries[rank].gap, view.entries[rank].verdict];
    return { heading: "behind the best", of, remark: lacking };
  }
  const name = view.rows.find((row) => Number(row.dataset.rank) === best)?.cells[0].textContent;
  const verdicts = group
    ? "the verdicts are among these entries alone"
    : "there are verdicts only for one whole architecture or algorithm";
  return {
    heading: "behind the best of these",
    of: (rank) => [
      view.gaps[best]?.[rank - best - 1] ?? "",
      isRanked(rank) ? (group?.[rank] ?? "") : view.entries[rank].verdict,
    ],
    remark: lacking + (name ? `Gaps are from ${name}, and ${verdicts}.` : ""),
  };
}

function showComparison(view, rows, { heading, isLead, of }) {
  const header = view.table.querySelector("thead .gap");
  header.firstElementChild.textContent = heading;
  header.dataset.first = isLead ? "descending" : "ascending";
  view.table.classList.toggle("compared", Boolean(isLead));
  for (const row of rows) {
    const [text, verdict] = of(Number(row.dataset.rank));
    const gap = row.querySelector(".gap");
    gap.textContent = text;
    gap.dataset.order = ["best", "baseline"].includes(verdict) ? 0 : parseFloat(text);
    row.dataset.verdict = row.querySelector(".verdict span").textContent = verdict;
  }
}

// Sorting

function sorted(view, rows) {
  const [column, order] = state.sort.split(".");
  const headers = all("th[data-column]", view.table);
  const header = headers.find((each) => each.dataset.column === column);
  for (const each of headers) each.removeAttribute("aria-sort");
  if (!header) return rows;
  const sign = order === "descending" ? -1 : 1;
  header.setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
  return [...rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[header.cellIndex]);
    if (column === "name") return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [a, b].map((box) => Number(box.dataset.order));
    // A box with no figure comes last either way.
    return Number.isNaN(x) - Number.isNaN(y) || sign * ((x > y) - (x < y));
  });
}

for (const header of all("th[data-column]")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  button.addEventListener("click", () => {
    const reversed = { ascending: "descending", descending: "ascending" }[header.getAttribute("aria-sort")];
    change({ sort: `${header.dataset.column}.${reversed ?? header.dataset.first}` });
  });
}

// Showing

function showRows(view, rows) {
  const most = view.table.classList.contains("ordered") ? STEPS_AT_FIRST : ROWS_AT_FIRST;
  for (const row of view.rows) row.hidden = true;
  rows.forEach((row, at) => {
    row.hidden = false;
    row.classList.toggle("later", at >= most && !state.all);
  });
  view.table.tBodies[0].append(...rows);
  const more = view.element.querySelector(".more");
  more.hidden = rows.length <= most;
  more.textContent = state.all ? `Show the first ${most}` : `Show all ${rows.length} entries`;

  const [lines, legend] = [all(".chart polyline", view.element), all(".legend li", view.element)];
  view.rows.forEach((row, at) => {
    const place = rows.slice(0, LINES).indexOf(row);
    for (const part of [lines[at], legend[at]]) {
      part.toggleAttribute("hidden", place < 0);
      part.setAttribute("class", `line-${place}`);
    }
    legend[at].style.order = place;
  });
}

function remarkOnTarget(goal, published) {
  const { isPercent } = data.metric;
  const stays = `${DEFAULTS.target}${isPercent ? "%" : ""}`;
  if (Number.isNaN(goal)) {
    return `A target is a number${isPercent ? " above 0 and up to 100" : ""}. The tables show ${stays}.`;
  }
  return goal === published ? "" : `Rounds and TMS are for your target. Figures, downloads and verdicts stay at ${stays}.`;
}

function show() {
  const view = views[state.data];
  for (const each of views) each.element.hidden = each !== view;
  const [goal, published] = [state.target, DEFAULTS.target].map((text) => readTarget(text, data.metric));
  fields.target.setAttribute("aria-invalid", Number.isNaN(goal));
  showTarget(view.element, Number.isNaN(goal) ? published : goal, DEFAULTS.target, data);

  const rows = matching(view, state.filter);
  const comparison = compare(view, rows);
  showComparison(view, rows, comparison);
  showRows(view, sorted(view, rows));

  let found = rows.length < view.rows.length ? `${rows.length} of ${view.rows.length} entries match.` : "";
  if (!rows.length) found = `No entry matches “${state.filter.trim()}” here.`;
  const remarks = [remarkOnTarget(goal, published), found, rows.length ? comparison.remark : ""];
  view.element.querySelector(".status").textContent = remarks.join(" ").trim();
}

controls.addEventListener("input", ({ target: { name, value } }) => {
  if (name === "metric") return;
  if (name === "filter" && !matching(views[state.data], value).length) {
    const other = views.findIndex((view) => matching(view, value).length);
    if (other >= 0) state.data = fields.data.value = String(other);
  }
  change({ [name]: value });
});
fields.metric.addEventListener("change", () => {
  location.href = fields.metric.value + address({ ...state, target: DEFAULTS.target, sort: "", open: "" });
});
controls.addEventListener("submit", (event) => event.preventDefault());
for (const more of all(".more")) more.addEventListener("click", () => change({ all: state.all ? "" : "1" }));

let isPrinting = false;
for (const fold of folds) {
  fold.addEventListener("toggle", () => {
    if (!isPrinting) remember({ open: folds.flatMap((each, at) => (each.open ? [at] : [])).join(".") });
  });
}
addEventListener("beforeprint", () => {
  isPrinting = true;
  for (const fold of folds) fold.open = true;
});
addEventListener("afterprint", () => {
  isPrinting = false;
  readAddress();
});

addEventListener("hashchange", readAddress);
addEventListener("pageshow", (event) => event.persisted && readAddress());
controls.hidden = false;
readAddress();
