// The explorer draws everything from one `state`, which the book's page also keeps in its address.
document.querySelectorAll(".ocd-explorer[data-packed]").forEach(async root => {
  const bytes = Uint8Array.from(atob(root.dataset.packed), letter => letter.charCodeAt(0));
  delete root.dataset.packed;
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const { edges, temperatures } = data, MANUAL = "manual";
  const slider = root.querySelector("input"), [diagram, curve] = root.querySelectorAll("svg");
  const ownsAddress = root.closest(".bd-article") !== null;  // In JupyterLab the address is JupyterLab's.
  const percent = fraction => (100 * fraction).toFixed(1);
  const sum = values => values.reduce((total, value) => total + value, 0);
  let state = {};

  // The bins that are not empty, from the narrow cells of a histogram.
  function binsOf([rows, errors, aboveMiddle], count) {
    const bins = Array.from({ length: count }, () => ({ rows: 0, hits: 0, expected: 0 }));
    rows.forEach((inCell, cell) => {
      const middle = (edges[cell] + edges[cell + 1]) / 2, bin = bins[Math.floor(middle * count)];
      bin.rows += inCell;
      bin.hits += inCell - errors[cell];
      bin.expected += inCell * (middle + aboveMiddle[cell] * data.unit);
    });
    return bins.filter(bin => bin.rows);
  }

  const eceOf = (outcome, count) => outcome.ece[data.binCounts.indexOf(count)];
  const floorOf = (run, count) => run.floors[data.binCounts.indexOf(count)];

  // Wilson's 95% interval of a bin's accuracy.
  function interval({ rows, hits }) {
    const z = 1.96, half = z * Math.sqrt(hits * (rows - hits) / rows + z * z / 4);
    return [-half, half].map(offset => (hits + z * z / 2 + offset) / (rows + z * z));
  }

  // Fills a menu with [value, title] pairs, and returns what it then shows: the state's choice if that is on offer.
  function choose(name, options, otherwise) {
    const menu = root.querySelector(`[name=${name}]`), titles = new Map(options.map(([value, title]) => [`${value}`, title]));
    const offer = JSON.stringify([...titles]);
    if (menu.offer !== offer) menu.replaceChildren(...[...titles].map(([value, title]) => new Option(title, value)));
    menu.offer = offer;
    menu.value = [state[name], `${otherwise}`, ...titles.keys()].find(value => titles.has(value));
    return menu.value;
  }

  function narrow(runs, key) {
    const chosen = choose(key, runs.map(run => run[key]));
    return runs.filter(run => run[key][0] === chosen);
  }

  function nearestStep(T) {
    const distances = temperatures.map(step => Math.abs(Math.log(step / T)));
    return Math.max(distances.indexOf(Math.min(...distances)), 0);
  }

  function add(parent, tag, attributes = {}, text = "") {
    const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  }

  // Clears a panel and draws its axes. An axis has a title, ticks, and a function from its values to the range 0 to 1.
  function panel(svg, x, y) {
    const left = value => 48 + 236 * Math.min(Math.max(x.scale(value), 0), 1), top = value => 248 - 236 * y.scale(value);
    svg.replaceChildren();
    add(svg, "polyline", { points: "48,12 48,248 284,248", fill: "none", stroke: "#222" });
    for (const tick of x.ticks) add(svg, "text", { x: left(tick), y: 263, "text-anchor": "middle" }, tick);
    for (const tick of y.ticks) add(svg, "text", { x: 42, y: top(tick) + 4, "text-anchor": "end" }, tick);
    add(svg, "text", { x: 166, y: 281, "text-anchor": "middle" }, x.title);
    add(svg, "text", { transform: "translate(13 130) rotate(-90)", "text-anchor": "middle" }, y.title);
    return {
      line: (points, style) => add(svg, "polyline", { points: points.map(([a, b]) => [left(a), top(b)]).join(" "), fill: "none", ...style }),
      dot: (a, b, style, hint) => add(add(svg, "circle", { cx: left(a), cy: top(b), stroke: "#fff", ...style }), "title", {}, hint),
    };
  }

  // As in ocdlib.plots.reliability_diagram, a nearly empty bin is a hollow point with no whisker.
  function drawDiagram(bins, colour) {
    const axis = title => ({ title, ticks: [0, 0.25, 0.5, 0.75, 1], scale: value => value });
    const { line, dot } = panel(diagram, axis("Confidence"), axis("Accuracy"));
    const fullest = Math.max(...bins.map(bin => bin.rows)), isThin = bin => bin.rows < Math.min(20, fullest / 10);
    const place = bin => [bin.expected / bin.rows, bin.hits / bin.rows];
    line([[0, 0], [1, 1]], { stroke: "#888", "stroke-dasharray": "2 3" });
    line(bins.filter(bin => !isThin(bin)).map(place), { stroke: colour });
    for (const bin of bins) {
      const [confidence, accuracy] = place(bin), fullness = bin.rows / fullest;
      const look = isThin(bin) ? { r: 2, fill: "#fff", stroke: colour } : { r: Math.sqrt(6 + 50 * fullness), fill: colour };
      if (!isThin(bin)) line(interval(bin).map(end => [confidence, end]), { stroke: colour, opacity: 0.25 + 0.75 * Math.sqrt(fullness) });
      dot(confidence, accuracy, look, `${bin.hits} of ${bin.rows} are right`);
    }
  }

  function drawCurve(run, count, shown) {
    const steps = run.steps.map((outcome, step) => [temperatures[step], 100 * eceOf(outcome, count)]);
    const [first, last] = [temperatures[0], temperatures.at(-1)], across = ece => [[first, ece], [last, ece]];
    const methods = Object.entries(run.methods).map(([name, outcome]) => ({ T: outcome.T, ece: 100 * eceOf(outcome, count), ...data.methods[name] }));
    const highest = 10 * Math.max(Math.ceil(Math.max(...steps.map(step => step[1]), ...methods.map(method => method.ece)) / 10), 1);
    const { line, dot } = panel(
      curve,
      { title: "Temperature", ticks: [0.25, 0.5, 1, 2, 4, 8, 16], scale: T => Math.log(T / first) / Math.log(last / first) },
      { title: "ECE (%)", ticks: [0, highest / 2, highest], scale: ece => ece / highest },
    );
    line([[first, 0], ...across(100 * floorOf(run, count)), [last, 0]], { fill: "#ddd" });
    line(steps, { stroke: "#888" });
    for (const { T, ece, colour, title } of methods) if (T) dot(T, ece, { r: 4, fill: colour }, title);
    const ece = 100 * eceOf(shown, count);
    line(across(ece), { stroke: shown.colour, "stroke-dasharray": "5 3" });
    if (shown.T) dot(shown.T, ece, { r: 7, fill: "none", stroke: "#222" }, shown.title);
  }

  function drawTable(run, siblings, count, chosen) {
    const body = root.querySelector("tbody"), hadFocus = body.contains(document.activeElement);
    const addScores = (row, T, score) => {
      const mean = sum(siblings.map(score)) / siblings.length;
      for (const text of [T, percent(score(run)), isNaN(mean) ? "–" : percent(mean)]) add(row, "td", {}, text);
    };
    body.replaceChildren();
    const accessOf = name => data.methods[name].access, offered = Object.keys(run.methods);
    for (const access of new Set(offered.map(accessOf))) {
      add(add(body, "tr"), "th", { colspan: 4 }, access);
      for (const name of offered.filter(each => accessOf(each) === access)) {
        const row = add(body, "tr"), { title, colour, ours } = data.methods[name];
        const button = add(add(row, "th"), "button", { "aria-pressed": name === chosen });
        add(button, "span", { class: "swatch", style: `background: ${colour}` });
        add(button, "span", {}, ours ? `${title} (ours)` : title);
        button.onclick = () => change({ method: name });
        if (hadFocus && name === chosen) button.focus({ preventScroll: true });
        addScores(row, run.methods[name].T?.toFixed(2) ?? "–", each => name in each.methods ? eceOf(each.methods[name], count) : NaN);
      }
    }
    const floor = add(body, "tr");
    add(floor, "th", {}, "Floor: chance alone");
    addScores(floor, "", each => floorOf(each, count));
  }

  // Draws the state, and returns it with every choice spelt out.
  function draw() {
    const siblings = narrow(narrow(data.runs, "benchmark"), "model"), [run] = narrow(siblings, "target");
    const count = Number(choose("bins", data.binCounts.map(each => [each, each]), data.start));
    const titles = Object.keys(run.methods).map(name => [name, data.methods[name].title]);
    const method = choose("method", [...titles, [MANUAL, "Your temperature"]], "cts" in run.methods ? "cts" : "ts");
    const step = nearestStep(Number(state.T ?? 1));
    const shown = method === MANUAL
      ? { title: "Your temperature", colour: "#222", T: temperatures[step], ...run.steps[step] }
      : { ...data.methods[method], ...run.methods[method] };
    const isAbsent = state.method !== method && Object.hasOwn(data.methods, state.method);
    const [rows, errors] = shown.cells.map(sum);

    slider.max = temperatures.length - 1;
    slider.value = nearestStep(shown.T ?? 1);
    slider.style.opacity = shown.T ? 1 : 0.4;
    slider.setAttribute("aria-valuetext", shown.T?.toFixed(2) ?? "varies");
    root.querySelector("output").textContent =
      (isAbsent ? `${data.methods[state.method].title} does not apply to this model. ` : "") +
      `${shown.title} on ${run.target[1]}: ${shown.T ? `T = ${shown.T.toFixed(2)}` : "no single T"}, ` +
      `ECE ${percent(eceOf(shown, count))}%, floor ${percent(floorOf(run, count))}%. ` +
      `Of ${rows.toLocaleString("en")} predictions, ${percent(1 - errors / rows)}% are right.`;
    drawDiagram(binsOf(shown.cells, count), shown.colour);
    drawCurve(run, count, shown);
    drawTable(run, siblings, count, method);
    return {
      benchmark: run.benchmark[0], model: run.model[0], target: run.target[0], bins: `${count}`,
      method: isAbsent ? state.method : method, ...(method === MANUAL && { T: shown.T.toFixed(2) }),
    };
  }

  function change(choices, remember = true) {
    Object.assign(state, choices);
    state = draw();
    if (ownsAddress && remember) history.pushState(null, "", `?${new URLSearchParams(state)}`);
  }

  function readAddress() {
    state = ownsAddress ? Object.fromEntries(new URLSearchParams(location.search)) : state;
    state = draw();
  }

  for (const menu of root.querySelectorAll("select")) menu.onchange = () => change({ [menu.name]: menu.value });
  slider.oninput = () => change({ method: MANUAL, T: temperatures[slider.value] }, false);
  slider.onchange = () => change({});
  addEventListener("popstate", readAddress);
  addEventListener("pageshow", readAddress);
  readAddress();
});
