// What is wrong with the open page at its present width, in the light theme and in the dark one. Any browser runs this.
async () => {
  const all = selector => [...document.querySelectorAll(selector)].filter(each => each.checkVisibility());
  const painted = () => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
  const faults = new Set(), fault = (kind, element) => faults.add(`${kind}: ${(element.alt || element.textContent).trim().slice(0, 50)}`);

  const channels = colour => colour.match(/[\d.]+/g).map((value, place) => colour.startsWith("rgb") && place < 3 ? value / 255 : +value);
  const luminance = rgb => [0.2126, 0.7152, 0.0722].reduce((sum, weight, place) => sum + weight * rgb[place] ** 2.2, 0);
  function background(element) {
    if (!element) return [1, 1, 1];
    const [red, green, blue, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
    const behind = alpha < 1 ? background(element.parentElement) : [0, 0, 0];
    return [red, green, blue].map((value, place) => alpha * value + (1 - alpha) * behind[place]);
  }

  function checkTable(frame) {
    const outside = selector => [...frame.querySelectorAll(selector)].filter(cell => {
      const box = cell.getBoundingClientRect(), edges = frame.getBoundingClientRect();
      return box.left < edges.left - 1 || box.right > Math.min(edges.right, innerWidth) + 1;
    });
    frame.scrollLeft = 0;
    outside(".answer").forEach(cell => fault("An answer is out of view", cell));
    frame.scrollLeft = frame.scrollWidth;
    outside("tbody th").forEach(cell => fault("A row's name scrolls away", cell));
    if (frame.scrollLeft > 1 && !frame.parentElement.querySelector(".swipe")?.checkVisibility()) fault("No hint to swipe", frame);
    for (const name of frame.querySelectorAll("tbody th")) {
      if (name.textContent.split(" ").length > 9 && name.offsetWidth < 150) fault("A sentence has a word a line", name);
    }
  }

  function checkText(element) {
    const shades = [channels(getComputedStyle(element).color), background(element)].map(luminance);
    if ((Math.max(...shades) + 0.05) / (Math.min(...shades) + 0.05) < 3) fault("Too little contrast", element);
  }

  function checkBackdrop(image) {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.filter = getComputedStyle(image).filter;
    canvas.drawImage(image, 0, 0, 1, 1, 0, 0, 1, 1);
    const [red, green, blue, alpha] = [...canvas.getImageData(0, 0, 1, 1).data].map(value => value / 255);
    const corner = alpha ? [red, green, blue] : background(image);
    if (Math.abs(luminance(corner) - luminance(background(document.body))) > 0.05) fault("A figure is a slab", image);
  }

  await window.MathJax?.startup?.promise;
  document.head.append(Object.assign(document.createElement("style"), { textContent: "* { transition: none !important }" }));
  document.querySelectorAll("article details").forEach(fold => fold.open = true);
  await painted();
  await Promise.all(all("article img").map(image => image.decode().catch(() => fault("An image is broken", image))));
  await painted();

  if (document.documentElement.scrollWidth > innerWidth) faults.add("The page scrolls sideways");
  all("article .math:not(:has(mjx-container)), mjx-merror, mjx-mtext[style*='red']").forEach(each => fault("A broken formula", each));
  all("article img:not([alt]), article img[alt='']").forEach(each => fault("An image has no description", each.parentElement));
  all("figure.ocd .scroll").forEach(checkTable);
  for (const image of all("article img.chart")) {
    // Its width is 100 pixels an inch, and a phone's copy has 4 inches. Under 60, a label is less than 8 pixels high.
    const inches = image.currentSrc === image.src ? image.getAttribute("width") / 100 : 4;
    if (image.width / inches < 60) fault("A figure's labels are too small", image);
  }
  const hasText = element => [...element.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim());
  const texts = all("article :not(svg *, mjx-container *, style, script, .headerlink, option)").filter(hasText);
  for (const theme of ["light", "dark"]) {
    document.documentElement.dataset.theme = theme;
    texts.forEach(checkText);
    all("article figure.ocd img").forEach(checkBackdrop);
  }
  return [...faults];
}
