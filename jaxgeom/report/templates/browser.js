// Prompts and generations only ever reach the page as text nodes.
const byId = (id) => document.getElementById(id);
const { chains, perChain, perToken, varianceShares, unit } = JSON.parse(byId("chain-data").textContent);
const CLOUD_POINTS = 4000;
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [223, 210, 30]];
const GRADES = { true: "correct", false: "wrong" };
const ENDINGS = { stop: "finished", length: "cut at the limit" };
const MOST_VALUES_OF_A_LABEL = 24;
const UNITS = `${unit[0].toUpperCase()}${unit.slice(1)}s`;
const ORDERS = { chain: "Input", tokens: UNITS, ...perChain };
const sampled = chains.some((chain) => chain.sample);
const view = { chain: null, points: [], marks: [] };

for (const chain of chains) {
  chain.tokens = chain.step.length;
  chain.text ??= chain.pieces?.join("") ?? "";
  chain.name = sampled ? `${chain.id}, sample ${chain.sample}` : chain.id;
  chain.searched = [chain.name, chain.prompt, chain.text, ...chain.labels.map(([, value]) => value)]
    .join("\n").toLowerCase();
  chain.facets = [GRADES[chain.correct], ENDINGS[chain.stop_reason], ...chain.labels.map(([, value]) => value)]
    .map((value) => String(value ?? "missing"));
  // A series that is known only at some positions holds each value until the next.
  for (const [name, [positions, values]] of Object.entries(chain.sparse)) {
    chain[name] = chain.step.map((_, t) => values[positions.findLastIndex((at) => at <= t)] ?? null);
  }
  for (const name of Object.keys(perToken)) chain[name] ??= chain.step.map(() => null);
}

const short = (value) => (value === null ? "–" : String(Number(value.toPrecision(4))));
const scale = ([low, high], from, to) => (value) =>
  from + (to - from) * (high > low ? (value - low) / (high - low) : 0.5);
const outcome = (chain) => [GRADES[chain.correct], ENDINGS[chain.stop_reason]].filter(Boolean).join(", ");

function extent(values) {
  const known = values.filter((value) => value !== null);
  if (!known.length) return [null, null];
  return [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
}

function viridis(share) {
  const place = share * (VIRIDIS.length - 1);
  const [from, to] = [VIRIDIS[Math.floor(place)], VIRIDIS[Math.ceil(place)]];
  return `rgb(${from.map((channel, k) => channel + (to[k] - channel) * (place % 1))})`;
}

function element(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function shape(parent, tag, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function label(svg, x, y, text, anchor = "end") {
  return shape(svg, "text", { x, y, "text-anchor": anchor }, text);
}

// Charts are drawn in the screen's own pixels, so that their text keeps its size.
function cleared(svg) {
  const { width, height } = svg.getBoundingClientRect();
  svg.replaceChildren();
  return { left: 52, right: width - 6, top: 6, bottom: height - 20 };
}

function frame(svg, BOX, top, bottom, [low, high]) {
  const size = { width: BOX.right - BOX.left, height: bottom - top };
  shape(svg, "rect", { class: "frame", x: BOX.left, y: top, ...size });
  label(svg, BOX.left - 4, top + 9, short(high));
  label(svg, BOX.left - 4, bottom, short(low));
}

function bottomAxis(svg, BOX, [low, high], title) {
  label(svg, BOX.left, BOX.bottom + 14, short(low), "start");
  label(svg, BOX.right, BOX.bottom + 14, short(high));
  label(svg, (BOX.left + BOX.right) / 2, BOX.bottom + 14, title, "middle");
}

function fill(id, entries) {
  byId(id).replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
}

function drawPath() {
  const svg = byId("path");
  const components = byId("axes").value.split(",");
  const all = components.map((k) => chains.flatMap((chain) => chain[`pc${k}`]));
  const titles = components.map((k) => `PC ${k} (${(100 * varianceShares[k - 1]).toFixed(1)}% of variance)`);
  const [ranges, BOX] = [all.map(extent), cleared(svg)];
  const [x, y] = [scale(ranges[0], BOX.left, BOX.right), scale(ranges[1], BOX.bottom, BOX.top)];
  frame(svg, BOX, BOX.top, BOX.bottom, ranges[1]);
  bottomAxis(svg, BOX, ranges[0], titles[0]);
  label(svg, -(BOX.top + BOX.bottom) / 2, 11, titles[1].replace(" of variance", ""), "middle").setAttribute("transform", "rotate(-90)");
  const stride = Math.ceil(all[0].length / CLOUD_POINTS);
  const cloud = all[0].flatMap((value, k) => (k % stride ? [] : `M${x(value)} ${y(all[1][k])}h0`));
  shape(svg, "path", { class: "cloud", d: cloud.join("") });

  const [across, up] = components.map((k) => view.chain[`pc${k}`]);
  const points = (view.points = across.map((value, t) => [x(value), y(up[t])]));
  points.slice(1).forEach((point, t) => {
    const stroke = viridis(t / view.chain.tokens);
    shape(svg, "path", { d: `M${points[t]}L${point}`, stroke, "stroke-opacity": 0.35 });
    shape(svg, "circle", { cx: point[0], cy: point[1], r: 2, fill: stroke });
  });
  shape(svg, "path", { d: `M${points[0]}m-5 -5h10v10h-10z`, fill: viridis(0), stroke: "#fff" });
  shape(svg, "path", { d: `M${points.at(-1)}m0 -7l7 12h-14z`, fill: viridis(1), stroke: "#000" });
  view.step = shape(svg, "path", { class: "cursor" });
  view.ring = shape(svg, "circle", { class: "cursor", r: 6 });
}

function drawSeries() {
  const svg = byId("series");
  const [{ chain }, BOX] = [view, cleared(svg)];
  const height = (BOX.bottom - BOX.top) / Object.keys(perToken).length;
  view.x = scale([0, chain.tokens - 1], BOX.left, BOX.right);
  view.marks = Object.entries(perToken).map(([name, title], row) => {
    const [top, bottom] = [BOX.top + row * height + 16, BOX.top + (row + 1) * height];
    const values = chain[name].slice(0, chain.tokens);
    const range = extent(values);
    const y = scale(range, bottom, top);
    const moves = values.map((value, t) =>
      value === null ? "" : `${(values[t - 1] ?? null) === null ? "M" : "L"}${view.x(t)} ${y(value)}h0`);
    frame(svg, BOX, top, bottom, range);
    label(svg, BOX.left, top - 4, title, "start");
    shape(svg, "path", { class: "line", d: moves.join("") });
    const value = label(svg, BOX.right, top - 4, "");
    value.id = `value-${name}`;
    return { name, value, cursor: shape(svg, "path", { class: "cursor" }), top, bottom };
  });
  bottomAxis(svg, BOX, [0, chain.tokens - 1], UNITS.slice(0, -1));
}

function drawText() {
  const { chain } = view;
  const box = byId("text");
  byId("shading").hidden = !chain.pieces;
  byId("unaligned").hidden = Boolean(chain.pieces);
  box.textContent = chain.pieces ? "" : chain.text;
  if (!chain.pieces) return;
  const name = byId("shade").value;
  const range = extent(chain[name].slice(0, chain.tokens));
  // The unlikely tokens are the ones to look at.
  const [clear, dark] = name === "logprob" ? range.reverse() : range;
  byId("scale").value = `clear at ${short(clear)}, darkest at ${short(dark)}`;
  chain.pieces.forEach((piece, t) => {
    const share = dark === clear ? 0 : ((chain[name][t] ?? clear) - clear) / (dark - clear);
    const span = element(box, "span", piece);
    span.style.background = `rgb(86 180 233 / ${share})`;
    span.onpointermove = span.onpointerdown = () => showToken(t, false);
  });
}

function showToken(t, reveal = true) {
  const { chain, points } = view;
  byId("position").value = t;
  byId("token").value = chain.pieces ? `${t}: ${JSON.stringify(chain.pieces[t])}` : t;
  view.ring.setAttribute("transform", `translate(${points[t]})`);
  view.step.setAttribute("d", `M${points[t]}L${points[t + 1]}`);
  for (const { name, value, cursor, top, bottom } of view.marks) {
    value.textContent = short(chain[name][t]);
    cursor.setAttribute("d", `M${view.x(t)} ${top}V${bottom}`);
  }
  byId("text").querySelector(".current")?.classList.remove("current");
  const [box, span] = [byId("text"), byId("text").children[t]];
  span?.classList.add("current");
  // Only the text scrolls: the page must stay under the pointer.
  const top = span?.offsetTop - box.scrollTop;
  if (reveal && (top < 0 || top + span?.offsetHeight > box.clientHeight)) {
    box.scrollTop = span.offsetTop - box.clientHeight / 3;
  }
}

function showChain() {
  const chain = (view.chain = chains[byId("list").value]);
  byId("chain").hidden = !chain;
  if (!chain) return;
  const facts = [
    ["Outcome", outcome(chain) || null],
    [chain.answer_forced ? "Answer, forced" : "Answer", chain.answer],
    ["Gold", chain.gold],
    ...chain.labels,
    [UNITS, chain.tokens],
    ...Object.entries(perChain).map(([name, title]) => [title, short(chain[name])]),
  ];
  byId("heading").textContent = `Chain ${chain.name}`;
  byId("facts").replaceChildren();
  for (const [title, value] of facts.filter(([, value]) => value !== null)) {
    const fact = element(byId("facts"), "div");
    element(fact, "dt", title);
    element(fact, "dd", value).title = value;
  }
  byId("words").hidden = chain.prompt === null;
  byId("prompt").textContent = chain.prompt;
  byId("position").max = chain.tokens - 1;
  drawPath();
  drawSeries();
  drawText();
  showToken(0);
}

function listChains() {
  const [query, order, sign] = [byId("search").value.toLowerCase(), byId("order").value, byId("direction").value];
  const passes = (chain) => filters.every(([place, { value }]) => !value || `=${chain.facets[place]}` === value);
  const listed = chains
    .filter((chain) => passes(chain) && chain.searched.includes(query))
    .sort((a, b) => (a[order] === null) - (b[order] === null) || sign * (a[order] - b[order]));
  fill("list", listed.map((chain) => {
    const parts = [chain.name, order !== "chain" && short(chain[order]), outcome(chain)];
    return [chains.indexOf(chain), parts.filter(Boolean).join(" · ")];
  }));
  byId("count").value = `${listed.length} of ${chains.length} chains`;
  byId("list").selectedIndex = Math.max(listed.indexOf(view.chain), 0);
  showChain();
}

function followPointer(id, distance) {
  byId(id).onpointerdown = byId(id).onpointermove = ({ clientX, clientY }) => {
    const { x, y } = byId(id).getBoundingClientRect();
    const at = { x: clientX - x, y: clientY - y };
    const distances = view.chain.step.map((_, t) => distance(t, at));
    showToken(distances.indexOf(extent(distances)[0]));
  };
}

function keepingToken(draw) {
  return () => {
    draw();
    showToken(byId("position").valueAsNumber);
  };
}

// One control for each thing that divides the chains; they all apply at once.
const filters = ["Grade", "Ending", ...chains[0].labels.map(([name]) => name)].flatMap((name, place) => {
  const values = [...new Set(chains.map((chain) => chain.facets[place]))];
  if (values.length < 2 || values.length > MOST_VALUES_OF_A_LABEL) return [];
  const row = element(byId("filters"), "label");
  element(row, "span", name).title = name;
  const control = Object.assign(element(row, "select"), { id: `filter-${place}`, ariaLabel: name });
  values.sort(new Intl.Collator("en", { numeric: true }).compare);
  fill(control.id, [["", "all"], ...values.map((value) => [`=${value}`, value])]);
  control.oninput = listChains;
  return [[place, control]];
});

// The controls are kept with the page's entry in the history, and the list follows from them.
const controls = [...byId("browser").querySelectorAll("input, select")];
function remember() {
  history.replaceState(Object.fromEntries(controls.map(({ id, value }) => [id, value])), "");
}

function recall(saved) {
  const restore = (id) => {
    const control = byId(id);
    if (!control.options || [...control.options].some(({ value }) => value === saved?.[id])) {
      control.value = saved?.[id] ?? control.value;
    }
  };
  for (const { id } of controls) restore(id);
  view.chain = chains[saved?.list];
  listChains();
  restore("position");
  if (view.chain) showToken(byId("position").valueAsNumber);
}

byId("charts").style.setProperty("--rows", Object.keys(perToken).length);
fill("order", Object.entries(ORDERS));
fill("axes", [[1, 2], [1, 3], [2, 3]].map(([a, b]) => [`${a},${b}`, `PC ${a} and ${b}`]));
fill("shade", Object.entries(perToken));
for (const id of ["search", "order", "direction"]) byId(id).oninput = listChains;
byId("list").oninput = showChain;
byId("axes").oninput = keepingToken(drawPath);
byId("shade").oninput = keepingToken(drawText);
byId("position").oninput = () => showToken(byId("position").valueAsNumber);
followPointer("path", (t, at) => Math.hypot(view.points[t][0] - at.x, view.points[t][1] - at.y));
followPointer("series", (t, at) => Math.abs(view.x(t) - at.x));
byId("browser").onsubmit = (event) => event.preventDefault();
byId("browser").onchange = byId("search").onkeyup = remember;
addEventListener("hashchange", remember);
recall(history.state);
new ResizeObserver(() => view.chain && keepingToken(() => (drawPath(), drawSeries()))()).observe(byId("charts"));
