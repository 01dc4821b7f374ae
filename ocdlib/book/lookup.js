// The table follows from the menus' values, which the book's page also keeps in its address.
document.querySelectorAll(".ocd-lookup[data-board]").forEach(root => {
  const board = JSON.parse(root.dataset.board), ANY = "all", SVG = "http://www.w3.org/2000/svg";
  delete root.dataset.board;
  const control = name => root.querySelector(`[name=${name}]`);
  const ownsAddress = root.closest(".bd-article") !== null;  // In JupyterLab the address is JupyterLab's.
  const total = values => values.reduce((sum, value) => sum + value, 0), mean = values => total(values) / values.length;
  const distinct = (items, key) => [...new Set(items.map(item => item[key]))];
  const capital = text => text[0].toUpperCase() + text.slice(1);
  const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
  const KINDS = {
    [ANY]: ["All", () => true],
    logits: ["Read only logits", method => method.reads === "logits"],
    keep: ["Keep the predictions", method => !method.changes],
  };

  function append(parent, tag, text = "", className = "") {
    return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
  }

  // As in the library, a rounded 0 has no minus, unless it is the end of an interval.
  function percent(fraction, { signed = true, isEnd = false } = {}) {
    if (!Number.isFinite(fraction)) return "–";
    const digits = Math.abs(100 * fraction).toFixed(1), isNegative = fraction < 0 && (isEnd || Number(digits) > 0);
    return (isNegative ? "−" : signed ? "+" : "") + digits;
  }

  // Fills a menu with [value, title, heading] and returns its value: the wanted one, if that is on offer.
  function offer(name, options, wanted) {
    const menu = control(name), groups = new Map([[undefined, menu]]);
    if (menu.offered !== (menu.offered = JSON.stringify(options))) {
      menu.replaceChildren();
      for (const [value, title, label] of options) {
        if (!groups.has(label)) groups.set(label, Object.assign(append(menu, "optgroup"), { label }));
        groups.get(label).append(new Option(title, value));
      }
    }
    return (menu.value = options.some(([value]) => value === wanted[name]) ? wanted[name] : ANY);
  }

  // Each menu offers only what the menus before it leave.
  function chooseBenchmarks(wanted) {
    const byTitle = [...board.benchmarks].sort((a, b) => a.title.localeCompare(b.title));
    const data = offer("data", [
      [ANY, "All benchmarks"],
      ...distinct(board.benchmarks, "data").map(kind => [`kind:${kind}`, capital(kind), "A kind of data"]),
      ...byTitle.map(each => [`one:${each.id}`, each.title, "One benchmark"]),
    ], wanted);
    const ofData = board.benchmarks.filter(each => [ANY, `kind:${each.data}`, `one:${each.id}`].includes(data));
    const role = offer("role", [[ANY, "All"], ...distinct(ofData, "role").map(each => [each, capital(each)])], wanted);
    const ofRole = ofData.filter(each => [ANY, each.role].includes(role));
    const having = model => ofRole.filter(each => model === ANY || each.models.includes(model));
    const models = Object.entries(board.models).filter(([model]) => having(model).length);
    const model = offer("model", [[ANY, "All"], ...models], wanted);
    return having(model).map(each => ({ ...each, rows: board.figures[each.models.length > 1 ? model : ANY][each.id] }));
  }

  // One row of Leaderboard.to_frame, but for the rank.
  function summarise(method, place, benchmarks) {
    const rows = benchmarks.map(each => each.rows[place]).filter(Boolean);
    const column = name => rows.map(row => row[board.columns.indexOf(name)]).filter(value => value !== null);
    const gains = column("gain"), gain = mean(gains), n = gains.length;
    const half = board.student[n - 2] * Math.sqrt(total(gains.map(each => (each - gain) ** 2)) / (n - 1) / n);
    const ends = benchmarks.length > 1 ? [gain - half, gain + half] : ["gain_low", "gain_high"].map(name => mean(column(name)));
    return {
      ...method, gain, ends: method.id === "ts" ? [] : ends.filter(Number.isFinite), cases: total(column("cases")),
      ece: mean(column("ece")), worst: Math.max(...column("worst_target")), home: mean(column("home_gain")),
      accuracy: mean(column("accuracy_change")),
    };
  }

  function ranked(rows) {
    const allCases = Math.max(...rows.map(row => row.cases)), level = row => Number(row.gain.toFixed(board.tie));
    return rows.map(row => {
      if (row.cases < allCases) return { ...row, ece: NaN, isUnranked: true, rank: `${row.cases} of ${allCases} cases` };
      const rivals = rows.filter(other => other.group === row.group && other.cases === allCases);
      const place = 1 + rivals.filter(other => level(other) > level(row)).length;
      return { ...row, rank: row.group === board.limits ? "–" : `${place} of ${rivals.length}` };
    });
  }

  // The interval as a line, on a scale that the rows share. One far-off method runs off its edge.
  function drawInterval(cell, { gain, ends }, reach) {
    const svg = cell.appendChild(document.createElementNS(SVG, "svg"));
    const x = value => `${50 + 48 * Math.max(-1, Math.min(1, value / reach))}%`;
    const colour = ends[0] > 0 ? "#2b8fd6" : ends[1] < 0 ? "#e06c1b" : "#888";
    const shapes = [
      ["line", { x1: "50%", x2: "50%", y1: 0, y2: 10, stroke: "#888" }],
      ["line", { x1: x(ends[0] ?? gain), x2: x(ends[1] ?? gain), y1: 5, y2: 5, stroke: colour, "stroke-width": 2 }],
      ["circle", { cx: x(gain), cy: 5, r: 3, fill: colour }],
    ];
    svg.setAttribute("aria-hidden", true);
    for (const [tag, attributes] of shapes) {
      const shape = svg.appendChild(document.createElementNS(SVG, tag));
      for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    }
  }

  function drawRow(body, row, reach) {
    const line = append(body, "tr");
    line.dataset.method = row.id;
    append(append(line, "th", row.title), "small", row.reads + (row.changes ? "; may change predictions" : ""));
    append(line, "td", row.rank);
    const gain = append(line, "td", percent(row.gain), "answer");
    if (row.ends.length) append(gain, "span", ` [${row.ends.map(end => percent(end, { isEnd: true })).join(", ")}]`, "interval");
    if (Number.isFinite(row.gain)) drawInterval(gain, row, reach);
    append(line, "td", percent(row.ece, { signed: false }));
    for (const value of [row.worst, row.home, row.accuracy]) append(line, "td", percent(value));
  }

  function draw(wanted) {
    const benchmarks = chooseBenchmarks(wanted);
    const tracks = distinct(board.methods, "track").filter(each => each !== board.limits);
    const track = offer("track", [[ANY, "All"], ...tracks.map(each => [each, each])], wanted);
    const [, isOfKind] = KINDS[offer("methods", Object.entries(KINDS).map(([value, [title]]) => [value, title]), wanted)];
    const all = board.methods.map((method, place) => summarise(method, place, benchmarks));
    const rows = ranked(all.filter(row => row.cases && (row.always || isOfKind(row))))
      .filter(row => row.always || [ANY, row.track].includes(track))
      .map(row => row.always && ![ANY, row.track].includes(track) ? { ...row, group: "For comparison", rank: "–" } : row);
    const showsUnranked = (control("unranked").checked = wanted.unranked === "on");
    const shown = rows.filter(row => showsUnranked || !row.isUnranked), nUnranked = rows.filter(row => row.isUnranked).length;
    control("unranked").nextElementSibling.textContent = `Show methods that did not run on all these cases (${nUnranked})`;

    const reach = Math.max(0.01, ...shown.flatMap(row => [row.gain, ...row.ends]).filter(Number.isFinite));
    const body = root.querySelector("tbody"), isForComparison = group => group === "For comparison";
    body.replaceChildren();
    for (const group of distinct(shown, "group").sort((a, b) => isForComparison(a) - isForComparison(b))) {
      const heading = append(body, "tr");
      append(append(heading, "th"), "span", group, "group");
      append(heading, "td").colSpan = 6;
      const members = shown.filter(row => row.group === group);
      for (const row of members.sort((a, b) => !!a.isUnranked - !!b.isUnranked || b.gain - a.gain)) drawRow(body, row, reach);
    }
    const cases = count(Math.max(...all.map(row => row.cases)), "case"), [first] = benchmarks;
    root.querySelector("output").textContent = benchmarks.length > 1
      ? `${benchmarks.length} benchmarks, with ${cases}. The 95% intervals are over the benchmarks.`
      : `${first.title}, with ${cases}. The 95% intervals are over its target domains.`;
  }

  function choices() {
    const set = [...root.querySelectorAll("select, input:checked")].filter(each => each.value !== ANY);
    return Object.fromEntries(set.map(each => [each.name, each.value]));
  }

  const readAddress = () => draw(ownsAddress ? Object.fromEntries(new URLSearchParams(location.search)) : choices());
  root.onchange = () => {
    draw(choices());
    if (ownsAddress) history.pushState(null, "", `?${new URLSearchParams(choices())}`);
  };
  for (const event of ["popstate", "pageshow"]) addEventListener(event, readAddress);
  readAddress();
});
