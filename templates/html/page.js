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
document.addEventListener("input", ({ target }) => clip(target.closest(".clipped")));
document.documentElement.classList.add("scripted");
openLinked(location.hash);
