"use strict";

// Rounds and TMS to the reader's own target. This follows report/cell_result.py and
// report/cell_text.py, and a test holds it to them.

function fixed(number, digits) {
  // Python rounds an exact half to the even digit, and toFixed rounds it up.
  const exact = number.toFixed(digits + 25);
  return /[02468]50{24}$/.test(exact) ? exact.slice(0, -25) : number.toFixed(digits);
}

function short(number) {
  if (number >= 1e7) return `${fixed(number / 1e6, 1).replace(/\B(?=(\d{3})+\.)/g, ",")}M`;
  if (number >= 1e6) return `${fixed(number / 1e6, 2)}M`;
  return number >= 1e4 ? `${fixed(number / 1e3, 1)}k` : String(number);
}

function toTarget(cell, goal, kind) {
  const rounds = cell.records
    .map((records) => records.find(([, score]) => score >= goal)?.[0] ?? Infinity)
    .sort((a, b) => (a > b) - (a < b));
  const median = (rounds[(rounds.length - 1) >> 1] + rounds[rounds.length >> 1]) / 2;
  const value = kind === "tms" && median < Infinity ? median * cell.parameters : median;
  const reached = rounds.filter(Number.isFinite).length;
  const some = reached > 0 && reached < rounds.length ? [`${reached} of ${rounds.length} reached`] : [];
  const remarks = [...some, ...cell.mishaps].join(", ");
  const figure = !rounds.length ? "" : value === Infinity ? "∞" : (kind === "tms" ? short : String)(value);
  return { value, text: figure && remarks ? `${figure} (${remarks})` : figure || remarks };
}

// Return the target that the text gives, or NaN if the metric can have no such target.
function readTarget(text, metric) {
  const digits = text.trim().replace(",", ".").replace(/\s*%$/, "");
  if (!/^-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/.test(digits)) return NaN;
  if (!metric.isPercent) return Number(digits);
  const goal = Number(`${Number(digits)}e-2`); // 57.3 / 100 is not the same number as 0.573.
  return goal > 0 && goal <= 1 ? goal : NaN;
}

function showTarget(view, goal, published, { cells, metric }) {
  const shown = Number((metric.isPercent ? 100 * goal : goal).toPrecision(12));
  for (const title of view.querySelectorAll("[data-title]")) {
    title.textContent = title.dataset.title.replace(` to ${published}`, ` to ${shown}`);
  }
  for (const table of view.querySelectorAll("table")) {
    const boxes = [...table.querySelectorAll("[data-follows]")]
      .filter((box) => cells[box.dataset.cell].isRecorded);
    for (const box of boxes) {
      const { value, text } = toTarget(cells[box.dataset.cell], metric.sign * goal, box.dataset.follows);
      box.dataset.order = value;
      (box.firstElementChild ?? box).textContent = text;
    }
    if (table.classList.contains("headline")) {
      const cost = (box) => (cells[box.dataset.cell].canWin ? Number(box.dataset.order) : Infinity);
      const least = Math.min(...boxes.map(cost));
      for (const box of boxes) box.classList.toggle("best", least < Infinity && cost(box) === least);
    }
  }
  const line = view.querySelector(".chart .target");
  const { low, high } = line.parentNode.dataset;
  line.setAttribute("y", `${(100 * (high - shown)) / (high - low)}%`);
  line.toggleAttribute("hidden", shown < low || shown > high);
}
