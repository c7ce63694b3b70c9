"use strict";

const results = [...document.querySelectorAll(".result")];
const tables = [...document.querySelectorAll("table")];
const links = [...document.links];
const phone = matchMedia("(max-width: 680px)");

// A cell sorts by its `data-v` if it has one, else by its text. An empty `data-v` is unknown.
function sortKey(cell) {
  const value = cell.dataset.v;
  if (value === undefined) return cell.textContent.trim();
  return value === "" ? null : Number(value);
}

// The largest figure comes first, and the first name. A second click turns the order round.
function nextOrder(header) {
  const before = header.getAttribute("aria-sort");
  const down = before ? before === "ascending" : header.classList.contains("n");
  return down ? "descending" : "ascending";
}

function sortBy(header, direction) {
  const body = header.closest("table").tBodies[0];
  const down = direction === "descending";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction);

  const { compare } = new Intl.Collator("en", { numeric: true });
  const movable = body.querySelectorAll("tr:not(.baseline)");
  const rows = Array.from(movable, (row) => [sortKey(row.cells[header.cellIndex]), row]);
  rows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "number" ? a - b : compare(a, b)) * (down ? -1 : 1);
  });
  body.replaceChildren(...body.querySelectorAll(".baseline"));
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
    const text = `${row.textContent} ${row.dataset.drawnAs ?? ""}`.toLowerCase();
    const shown = words.every((word) => text.includes(word)) && ++found <= most;
    row.classList.toggle("extra", !shown);
  }
  more.hidden = found <= Number(section.dataset.rows);
  more.querySelector("span").textContent = found.toLocaleString("en");
  section.querySelector(".nothing").hidden = found > 0;
}

// Turns each table that is too wide for its place into cards, whose cells carry their headings.
function fitTables(part) {
  const isTooWide = (box) => !box.closest(".result:not([open])") && box.scrollWidth > box.clientWidth;
  const boxes = [...part.querySelectorAll(".scroll:not(.cards)")];
  for (const box of phone.matches ? boxes : boxes.filter(isTooWide)) box.classList.add("cards");
}

let fittedWidth = innerWidth;

function refitTables() {
  if (innerWidth === fittedWidth) return;
  fittedWidth = innerWidth;
  for (const box of document.querySelectorAll(".cards")) box.classList.remove("cards");
  fitTables(document);
}

function labelCells(table) {
  const labels = Array.from(table.tHead.rows[0].cells, (cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td:not(.text, .left, .target)")) {
    cell.dataset.label = labels[cell.cellIndex];
  }
}

function showOperator(shape) {
  const result = shape.closest(".result");
  const row = result.querySelector(`tr[data-op="${shape.dataset.op}"]`);
  result.querySelector(".picked")?.classList.remove("picked");
  row.classList.remove("extra");
  row.classList.add("picked");
  fitTables(result);
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

// Shows a bar's value, and makes it the one bar of its chart that Tab stops at.
function showValue(bar) {
  const plot = bar.closest(".plot");
  plot.querySelector(".bar[tabindex='0']").setAttribute("tabindex", -1);
  bar.setAttribute("tabindex", 0);
  plot.querySelector(".readout").textContent = bar.textContent;
}

function onBarKey(event) {
  const bar = event.target.closest(".bar");
  if (!bar || event.altKey || event.ctrlKey || event.metaKey) return;
  const bars = [...bar.parentElement.querySelectorAll(".bar")];
  const place = bars.indexOf(bar);
  const moves = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: bars.length - 1 };
  if (event.key in moves) bars[moves[event.key]]?.focus();
  else if (event.key === "Enter" || event.key === " ") showOperator(bar);
  else return;
  event.preventDefault();
}

function resultAt(hash) {
  return results.find((result) => `#${result.id}` === hash);
}

function openLinked(hash) {
  const result = resultAt(hash);
  if (result) result.open = true;
}

function onClick({ target }) {
  const header = target.closest("th:has(button)");
  const shape = target.closest("svg [data-op]");
  const link = target.closest("a");
  if (header) {
    sortBy(header, nextOrder(header));
    fitTables(header.closest(".card"));
    remember();
  }
  if (shape) showOperator(shape);
  if (link) {
    link.focus({ preventScroll: true });
    remember();
    openLinked(link.hash);
  }
}

function onFilter({ target }) {
  const section = target.closest(".clipped");
  clip(section);
  fitTables(section);
}

// Keeps the open results, the sorts, the place and the focused link for a reload or Back.
function remember() {
  const top = results.findLast((result) => result.getBoundingClientRect().top <= 40);
  const open = results.filter((result) => result.open).map((result) => result.id);
  const offset = top ? top.getBoundingClientRect().top : -scrollY;
  const sorts = Array.from(document.querySelectorAll("th[aria-sort]"), (header) => ({
    table: tables.indexOf(header.closest("table")),
    column: header.cellIndex,
    direction: header.getAttribute("aria-sort"),
  }));
  const link = links.indexOf(document.activeElement);
  history.replaceState({ open, top: top?.id, offset, sorts, link }, "");
}

// Restores what `remember` kept. The file may have been written again since, with other tables.
function recall(state) {
  document.querySelectorAll(".clipped").forEach(clip); // the browser has filled the boxes in again
  if (!state) return openLinked(location.hash);
  for (const result of results) result.open = state.open.includes(result.id);
  for (const { table, column, direction } of state.sorts ?? []) {
    const header = tables[table]?.tHead.rows[0].cells[column];
    if (header?.querySelector("button")) sortBy(header, direction);
  }
  fitTables(document);
  const place = document.getElementById(state.top)?.getBoundingClientRect().top ?? -scrollY;
  scrollBy(0, place - state.offset);
}

// After a link, Back or Forward, the focus goes to the link that was left or to the linked result.
function onHistory({ state }) {
  setTimeout(() => {
    recall(state);
    const focused = links[state?.link] ?? resultAt(location.hash)?.querySelector("summary");
    focused?.focus({ preventScroll: true });
    remember();
  });
}

document.documentElement.classList.add("scripted");
tables.forEach(labelCells);
openLinked(location.hash);
fitTables(document);

document.addEventListener("click", onClick);
document.addEventListener("keydown", onBarKey);
document.addEventListener("input", onFilter);
document.addEventListener("focusin", ({ target }) => target.matches(".bar") && showValue(target));
document.addEventListener("toggle", ({ target }) => fitTables(target.closest(".card")), true);
addEventListener("resize", refitTables);
addEventListener("popstate", onHistory);
addEventListener("pageshow", () =>
  setTimeout(() => {
    recall(history.state);
    addEventListener("scrollend", remember);
    document.addEventListener("toggle", remember, true);
  }),
);
