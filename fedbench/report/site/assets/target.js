"use strict";

// The costs of reaching the reader's own target. This follows statistics/cell_result.py and
// report/columns.py, and a test holds it to them.

const COST_TABLES = ["rounds", "tms", "bytes"];

function fixed(number, digits) {
  // Python rounds an exact half to the even digit, and toFixed rounds it up.
  const exact = number.toFixed(digits + 25);
  const text = /[02468]\.?50{24}$/.test(exact) ? exact.slice(0, -25) : number.toFixed(digits);
  return text.replace(/\.$/, "").replace(/\B(?=(\d{3})+\.)/g, ",");
}

function short(number) {
  if (number >= 1e7) return `${fixed(number / 1e6, 1)}M`;
  if (number >= 1e6) return `${fixed(number / 1e6, 2)}M`;
  return number >= 1e4 ? `${fixed(number / 1e3, 1)}k` : String(number);
}

function bytesText(number) {
  const bytes = Number(fixed(number, 0));
  if (bytes < 1000) return bytes === 1 ? "1 byte" : `${bytes} bytes`;
  const units = ["kB", "MB", "GB", "TB", "PB"];
  const power = units.findLastIndex((_, index) => bytes >= 1000 ** (index + 1));
  return `${fixed(bytes / 1000 ** (power + 1), 1)} ${units[power]}`;
}

function secondsText(seconds) {
  if (seconds < 100) return `${Number(seconds.toPrecision(3))} s`;
  return `${Number(fixed(seconds, 0)).toLocaleString("en")} s`;
}

function median(values) {
  const sorted = [...values].sort((a, b) => (a > b) - (a < b));
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function costs(entry, target) {
  const miss = [Infinity, NaN, Infinity, Infinity];
  const firsts = entry.records.map((bests) => bests.find(([, score]) => score >= data.metric.sign * target) ?? miss);
  const rounds = median(firsts.map(([round]) => round));
  const tms = rounds < Infinity ? rounds * (entry.parameters ?? NaN) : rounds;
  return {
    rounds,
    tms: entry.isPooled ? NaN : tms,
    bytes: entry.isPooled ? NaN : median(firsts.map(([, , bytes]) => bytes ?? NaN)),
    seconds: median(firsts.map(([, , , seconds]) => seconds ?? NaN)),
    reached: firsts.filter((first) => first !== miss).length,
    ended: firsts.length,
  };
}

function costText(cost, kind, remarks) {
  const show = { rounds: String, tms: short, bytes: bytesText, seconds: secondsText }[kind];
  if (cost.isPooled && ["tms", "bytes"].includes(kind)) return remarks.join(", ");
  let text = "not recorded";
  if (!Number.isNaN(cost[kind])) text = cost[kind] === Infinity ? "∞" : show(cost[kind]);
  return remarks.length ? `${text} (${remarks.join(", ")})` : text;
}

function misses({ reached, ended }) {
  return reached > 0 && reached < ended ? [`${reached} of ${ended} reached`] : [];
}

// Return the target that the text gives, or NaN. As on the command line, 0.9 means 90%.
function readTarget(text) {
  const [, digits, percentSign] = text.trim().replace(",", ".").match(/^(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)$/) ?? [];
  const number = Number(digits);
  if (!data.metric.isPercent) return percentSign || !Number.isFinite(number) ? NaN : number;
  // 57.3 / 100 is not the same number as 0.573.
  const target = percentSign || number > 1 ? Number(`${number}e-2`) : number;
  return target > 0 && target <= 1 ? target : NaN;
}

function targetText(view, target) {
  const number = data.metric.isPercent ? `${brief(100 * target)}%` : brief(target);
  return view.targetText.replace(/-?[\d.]+(e[-+]?\d+)?%?/, number);
}

function retitle(view, table, target) {
  const title = table.querySelector("h3");
  title.dataset.published ??= title.textContent.replace(" (guessing reaches it too)", "");
  title.textContent = title.dataset.published.replace(` to ${view.targetText}`, () => ` to ${targetText(view, target)}`);
  if (view.guess !== null && data.metric.sign * (target - view.guess) <= 0) title.append(" (guessing reaches it too)");
}

// The fastest entry comes first. At the published target, so does every ranked one.
function showTimes(view, target) {
  const body = view.element.querySelector("td[data-cost=seconds]")?.closest("tbody");
  if (!body) return;
  retitle(view, body.closest("[data-table]"), target);
  view.timeRows ??= [...body.rows];
  const secondsOf = (row) => Math.min(parseFloat(row.cells[1].dataset.order), Number.MAX_VALUE) || Number.MAX_VALUE;
  const rows = [...view.timeRows];
  if (target !== view.target) rows.sort((first, second) => secondsOf(first) - secondsOf(second));
  body.append(...rows);
}

function showTarget(view, target) {
  if (target === view.shownTarget) return;
  view.shownTarget = target;
  const byKey = new Map();
  for (const entry of view.entries) {
    if (entry.records) byKey.set(entry.key, { ...entry, ...costs(entry, target) });
  }
  const isReached = [...byKey.values()].some(({ reached }) => reached);
  const costOf = (box) => byKey.get(box.querySelector("a")?.dataset.key);

  for (const box of all("td[data-cost]:not([data-cost=fixed])", view.element)) {
    const cost = costOf(box.parentNode);
    if (!cost) continue;
    const kind = box.dataset.cost;
    box.textContent = costText(cost, kind, ["rounds", "seconds"].includes(kind) ? misses(cost) : []);
    box.dataset.order = cost[kind];
  }
  for (const table of all("[data-table=ranking], [data-table=steps]", view.element)) {
    const title = table.querySelector("h2, h3");
    const hasCosts = isReached && table.querySelector("[data-cost]");
    title.textContent = title.textContent.split(", with the costs")[0];
    if (hasCosts) title.append(`, with the costs of reaching ${targetText(view, target)}`);
    table.querySelector(".scroll").classList.toggle("unreached", !isReached);
  }
  view.element.classList.toggle("own-target", target !== view.target);
  showTimes(view, target);

  for (const kind of COST_TABLES) {
    const table = view.element.querySelector(`[data-table=${kind}]`);
    retitle(view, table, target);
    table.hidden = !isReached;

    const boxes = all("td", table).filter(costOf);
    const ifAble = (cost) => (cost.canWin && !Number.isNaN(cost[kind]) ? cost[kind] : Infinity);
    const lowest = Math.min(...boxes.map(costOf).map(ifAble));
    for (const box of boxes) {
      const cost = costOf(box);
      box.firstElementChild.textContent = costText(cost, kind, [...misses(cost), ...cost.failures]);
      box.toggleAttribute("data-best", lowest < Infinity && ifAble(cost) === lowest);
    }
  }
}
