"use strict";

// A cell sorts by its `data-v` if it has one, else by its text. An empty `data-v` is unknown.
function sortKey(cell) {
  const value = cell.dataset.v;
  if (value === undefined) return cell.textContent.trim();
  return value === "" ? null : Number(value);
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const before = header.getAttribute("aria-sort");
  const down = before ? before === "ascending" : header.classList.contains("n");
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", down ? "descending" : "ascending");

  const { compare } = new Intl.Collator("en", { numeric: true });
  const rows = Array.from(body.rows, (row) => [sortKey(row.cells[header.cellIndex]), row]);
  rows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "number" ? a - b : compare(a, b)) * (down ? -1 : 1);
  });
  body.replaceChildren();
  for (const [, row] of rows) body.append(row);
  const order = header.closest("section")?.querySelector(".order");
  if (order) order.textContent = `by ${header.textContent}, ${down ? "highest" : "lowest"} first`;
  clip(body.closest(".clipped"));
}

// Shows the rows that match the filter: the first few, or all of them.
function clip(section) {
  if (!section) return;
  const words = section.querySelector("[type=search]").value.toLowerCase().split(/\s+/);
  const more = section.querySelector(".more");
  const most = more.querySelector("input").checked ? Infinity : Number(section.dataset.rows);
  let found = 0;
  for (const row of section.querySelector("tbody").rows) {
    const text = row.textContent.toLowerCase();
    const shown = words.every((word) => text.includes(word)) && ++found <= most;
    row.classList.toggle("extra", !shown);
  }
  more.hidden = found <= Number(section.dataset.rows);
  more.querySelector("span").textContent = found.toLocaleString("en");
  section.querySelector(".nothing").hidden = found > 0;
}

function showOperator(shape) {
  const result = shape.closest(".result");
  const row = result.querySelector(`tr[data-op="${shape.dataset.op}"]`);
  result.querySelector(".picked")?.classList.remove("picked");
  row.classList.remove("extra");
  row.classList.add("picked");
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

function openLinked(hash) {
  const result = document.getElementById(hash.slice(1));
  if (result) result.open = true;
}

document.addEventListener("click", ({ target }) => {
  const header = target.closest("th:has(button)");
  const shape = target.closest("svg [data-op]");
  const link = target.closest("a");
  if (header) sortBy(header);
  if (shape) showOperator(shape);
  if (link) openLinked(link.hash);
});
document.addEventListener("keydown", (event) => {
  const bar = event.target.closest(".bar");
  if (!bar) return;
  const bars = [...bar.parentElement.querySelectorAll(".bar")];
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) bars[bars.indexOf(bar) + step]?.focus();
  else if (event.key === "Enter" || event.key === " ") showOperator(bar);
  else return;
  event.preventDefault();
});

// The history keeps which results are open and which one is at the top, for a reload or Back.
const results = [...document.querySelectorAll(".result")];

function remember() {
  const top = results.findLast((result) => result.getBoundingClientRect().top <= 40);
  const open = results.filter((result) => result.open).map((result) => result.id);
  const offset = top ? top.getBoundingClientRect().top : -scrollY;
  history.replaceState({ open, top: top?.id, offset }, "");
}

function recall() {
  document.querySelectorAll(".clipped").forEach(clip); // the browser has filled the boxes in again
  if (!history.state) return openLinked(location.hash);
  const { open, top, offset } = history.state;
  for (const result of results) result.open = open.includes(result.id);
  const place = document.getElementById(top)?.getBoundingClientRect().top ?? -scrollY;
  scrollBy(0, place - offset);
}

// On a narrow screen each row is a card, whose cells carry their headings.
for (const table of document.querySelectorAll("table")) {
  const labels = Array.from(table.tHead.rows[0].cells, (cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td:not(.text, .left, .target)")) {
    cell.dataset.label = labels[cell.cellIndex];
  }
}

document.addEventListener("input", ({ target }) => clip(target.closest(".clipped")));
document.documentElement.classList.add("scripted");
openLinked(location.hash);
addEventListener("pageshow", () =>
  setTimeout(() => {
    recall();
    addEventListener("scrollend", remember);
    document.addEventListener("toggle", remember, true);
  }),
);
addEventListener("popstate", () => setTimeout(recall));
