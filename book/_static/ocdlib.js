// What a narrow screen needs: figures that open, and tables that never show a part of a number.
addEventListener("DOMContentLoaded", () => {
  // A tap opens a figure at a size at which its labels can be read. Another tap, or Escape, closes it.
  for (const image of document.querySelectorAll(".bd-article img:not(a img)")) {
    image.tabIndex = 0;
    image.onkeydown = event => event.key === "Enter" && image.click();
    image.onclick = () => {
      const view = Object.assign(document.createElement("dialog"), { className: "ocd-enlarged" });
      view.append(Object.assign(new Image(), { src: image.src, alt: image.alt }));
      view.append(Object.assign(document.createElement("button"), { textContent: "Close" }));
      view.onclick = () => view.close();
      view.onclose = () => view.remove();
      document.body.appendChild(view).showModal();
    };
  }

  // Cut by a table's edge or by its row names, +3.2 would read +3, and −3.2 would read 3.2. Such a cell shows dots.
  function markCutCells(frame) {
    const edges = frame.getBoundingClientRect(), names = frame.querySelector("tbody th"), text = new Range();
    const left = names && getComputedStyle(names).position === "sticky" ? names.getBoundingClientRect().right : edges.left;
    const cells = [...frame.querySelectorAll("td:not(:has(.sentence))")].filter(cell => /\d/.test(cell.textContent));
    const areCut = cells.map(cell => {
      text.selectNodeContents(cell);
      const box = text.getBoundingClientRect(), canFit = box.width < edges.right - left;
      return canFit && [left, edges.right].some(edge => box.left < edge - 1 && edge + 1 < box.right);
    });
    cells.forEach((cell, number) => cell.classList.toggle("cut", areCut[number]));
  }

  const resized = new ResizeObserver(entries => entries.forEach(entry => markCutCells(entry.target)));
  for (const table of document.querySelectorAll(".bd-article table")) {
    const frame = table.closest(".scroll, .pst-scrollable-table-container, .output");
    if (!frame) continue;
    resized.observe(frame);
    frame.onscroll = () => markCutCells(frame);
    document.fonts.ready.then(frame.onscroll);
  }
});
