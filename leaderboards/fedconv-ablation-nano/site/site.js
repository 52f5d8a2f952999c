"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const cells = JSON.parse(document.getElementById("cells").textContent);
const filter = document.getElementById("filter");
const target = document.getElementById("target");
const notice = document.getElementById("status");

// Sorting

function sortRows(table) {
  const header = table.querySelector("[aria-sort]");
  if (!header) return;
  const sign = header.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[header.cellIndex]);
    if (!("order" in a.dataset && "order" in b.dataset)) {
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    }
    const [x, y] = [a, b].map((box) => Number(box.dataset.order));
    // A box with no figure comes last either way.
    return Number.isNaN(x) - Number.isNaN(y) || sign * ((x > y) - (x < y));
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
}

for (const header of all(".board thead th")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  button.addEventListener("click", () => {
    const order = header.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    sortRows(header.closest("table"));
  });
}

// Filtering

filter.addEventListener("input", () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  const has = (text) => words.every((word) => text.toLowerCase().includes(word));
  for (const table of all(".board")) {
    const heading = table.tHead.textContent;
    for (const row of table.tBodies[0].rows) {
      row.hidden = !has(`${row.cells[0].textContent} ${heading}`);
    }
  }
  for (const details of all("details")) details.hidden = !has(details.firstElementChild.textContent);
});

// The target. This follows report/cell_result.py and report/cell_text.py, and a test holds it to them.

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
    .map((records) => records.find(([, accuracy]) => accuracy >= goal)?.[0] ?? Infinity)
    .sort((a, b) => (a > b) - (a < b));
  const median = (rounds[(rounds.length - 1) >> 1] + rounds[rounds.length >> 1]) / 2;
  const value = kind === "tms" ? median * cell.parameters : median;
  const reached = rounds.filter(Number.isFinite).length;
  const some = reached > 0 && reached < rounds.length ? [`${reached} of ${rounds.length} reached`] : [];
  const remarks = [...some, ...cell.mishaps].join(", ");
  const figure = !rounds.length ? "" : value === Infinity ? "∞" : (kind === "tms" ? short : String)(value);
  return { value, text: figure && remarks ? `${figure} (${remarks})` : figure || remarks };
}

target.addEventListener("input", () => {
  // By its digits: 57.3 / 100 is not the same number as 0.573.
  const percent = Number(target.value);
  const goal = Number(`${percent}e-2`);
  if (!(goal > 0 && goal <= 1)) {
    notice.value = "A target is above 0 and up to 100. The tables keep the last one.";
    return;
  }
  const published = target.defaultValue;
  notice.value = percent === Number(published) ? ""
    : `Rounds and TMS are for ${percent}%. Figures, downloads and other tables stay at ${published}%.`;
  for (const title of all("[data-title]")) {
    title.textContent = title.dataset.title.replace(`${published}%`, `${percent}%`);
  }
  for (const table of all(".board")) {
    const boxes = all("[data-follows]", table).filter((box) => cells[box.dataset.cell].isRecorded);
    for (const box of boxes) {
      const { value, text } = toTarget(cells[box.dataset.cell], goal, box.dataset.follows);
      box.dataset.order = value;
      box.firstElementChild.textContent = text;
    }
    if (table.classList.contains("headline")) {
      const cost = (box) => (cells[box.dataset.cell].canWin ? Number(box.dataset.order) : Infinity);
      const least = Math.min(...boxes.map(cost));
      for (const box of boxes) box.classList.toggle("best", least < Infinity && cost(box) === least);
    }
    if (boxes.length) sortRows(table);
  }
});

// A cell's runs

function openCell(hash) {
  const details = document.getElementById(hash.slice(1));
  if (details?.tagName !== "DETAILS") return;
  details.hidden = false;
  details.open = true;
  details.firstElementChild.focus();
}

document.addEventListener("click", (event) => openCell(event.target.closest("a")?.hash ?? ""));
window.addEventListener("hashchange", () => openCell(location.hash));
openCell(location.hash);
document.getElementById("controls").hidden = false;
