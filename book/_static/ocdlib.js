// Folds and figures that open, tables that never show a part of a cell, and contents that show the current page.
addEventListener("load", () => {
  const link = document.querySelector(".bd-sidebar-primary a.current"), sidebar = link?.closest(".bd-sidebar-primary");
  if (!link) return;
  const place = link.getBoundingClientRect().top - sidebar.getBoundingClientRect().top;
  if (place < 0 || place > 0.8 * sidebar.clientHeight) sidebar.scrollTop += place - sidebar.clientHeight / 2;
});

addEventListener("DOMContentLoaded", () => {
  for (const button of document.querySelectorAll("pre .unfold")) {
    button.onclick = () => button.closest("pre").classList.add("unfolded");
  }

  // A tap opens a figure at a size at which its labels can be read. Another tap, or Escape, closes it.
  for (const image of document.querySelectorAll(".bd-article img:not(a img)")) {
    image.tabIndex = 0;
    image.onkeydown = event => event.key === "Enter" && image.click();
    image.onclick = () => {
      const view = Object.assign(document.createElement("dialog"), { className: "ocd-enlarged" });
      view.append(Object.assign(new Image(), { src: image.currentSrc, alt: image.alt }));
      view.append(Object.assign(document.createElement("button"), { textContent: "Close" }));
      view.onclick = () => view.close();
      view.onclose = () => view.remove();
      document.body.appendChild(view).showModal();
    };
  }

  // Cut by a table's edge or by its row names, +3.2 would read +3, and Auto would read uto. Such a cell shows dots.
  function markCutCells(frame) {
    const edges = frame.getBoundingClientRect(), names = frame.querySelector("tbody th"), text = new Range();
    const left = names && getComputedStyle(names).position === "sticky" ? names.getBoundingClientRect().right : edges.left;
    const cells = [...frame.querySelectorAll("td:not(:has(.sentence))")].filter(cell => cell.textContent.trim());
    const areCut = cells.map(cell => {
      text.selectNodeContents(cell);
      const box = text.getBoundingClientRect(), canFit = box.width < edges.right - left;
      return canFit && [left, edges.right].some(edge => box.left < edge - 1 && edge + 1 < box.right);
    });
    cells.forEach((cell, number) => cell.classList.toggle("cut", areCut[number]));
  }

  for (const table of document.querySelectorAll(".bd-article table")) {
    const frame = table.closest(".scroll, .pst-scrollable-table-container, .output");
    if (!frame) continue;
    const hint = Object.assign(document.createElement("p"), { className: "swipe", textContent: "Swipe for more columns →" });
    const update = () => {
      hint.hidden = frame.scrollWidth <= frame.clientWidth + 1;
      markCutCells(frame);
    };
    frame.before(hint);
    frame.onscroll = update;
    new ResizeObserver(update).observe(frame);
    document.fonts.ready.then(update);
  }
});
