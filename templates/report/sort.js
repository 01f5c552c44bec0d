const collator = new Intl.Collator("en", { numeric: true });

document.addEventListener("click", (event) => {
  const header = event.target.closest("th");
  if (!header) return;
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
    const [hasA, hasB] = [a, b].map((cell) => "number" in cell.dataset);
    if (hasA && hasB) return sign * (a.dataset.number - b.dataset.number);
    // An unknown figure goes last in either direction.
    return hasB - hasA || sign * collator.compare(a.textContent, b.textContent);
  });
  body.append(...rows);
});
