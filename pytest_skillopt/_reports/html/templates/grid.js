// The grid of cases. Text only ever enters the page as text nodes.

const PAGE = 100;
const FIRST_PAGE = 25;
const GIST = 300;
const { grid, rows } = JSON.parse(document.getElementById("data").textContent);
const labels = new Map(grid.versions.map((version) => [version.id, version.label]));
const byId = (id) => document.getElementById(id);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// What a case's rollouts come to

const under = (row, version) => (row.rollouts ?? []).filter((r) => r.version === version);

function tally(rollouts) {
  if (!rollouts.length) return null;
  if (rollouts.some((r) => r.hard === undefined)) return { kind: "error", text: grid.unscored };
  const passes = rollouts.filter((r) => r.hard).length;
  const rate = passes / rollouts.length;
  const [kind, sign] = rate === 1 ? ["pass", "✓"] : rate ? ["mixed", "◐"] : ["fail", "✕"];
  const many = rollouts.length > 1;
  return { kind, rate, text: `${sign} ${many ? `${passes}/${rollouts.length}` : kind}` };
}

function classify(row) {
  const [now, then] = [grid.subject, grid.before].map((version) => tally(under(row, version)));
  row.error &&= row.rollouts ? undefined : row.error;
  row.kind = row.error ? "error" : now?.kind;
  row.change = now?.rate - then?.rate || 0;
  row.rank = [
    row.finding === "broke",
    row.kind === "error",
    row.change < 0,
    row.kind === "fail" || row.kind === "mixed",
    row.change > 0,
    true,
  ].indexOf(true);
}

const [subject, before] = [grid.subject, grid.before].map((version) => labels.get(version));
const suffix = labels.size > 1 && subject ? ` under ${subject}` : "";
const RESULTS = {
  [`Failing${suffix}`]: (row) => row.kind === "fail" || row.kind === "mixed",
  [`Passing${suffix}`]: (row) => row.kind === "pass",
  [`Better than ${before}`]: (row) => row.change > 0,
  [`Worse than ${before}`]: (row) => row.change < 0,
  Flaky: (row) => row.kind === "mixed",
  Errors: (row) => row.kind === "error",
};

function mentions(row, words) {
  const replies = (row.rollouts ?? []).flatMap((r) => [r.reply, r.detail, r.conversation, r.verdicts?.map((v) => v[2])]);
  row.text ??= [row.id, row.type, row.finding, row.task, ...replies].join("\n").toLowerCase();
  return words.every((word) => row.text.includes(word));
}

// One case, opened

const quoted = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function command(row, rollout) {
  const which = `--case=${quoted(row.id)} --version=${rollout.version} --trial=${rollout.trial}`;
  const code = element("code", {}, `${grid.command} ${which}`);
  return element("p", { class: "command" }, code, element("button", { type: "button" }, "Copy"));
}

function titled(title, items) {
  const list = (items ?? []).map((item) => element("li", {}, item));
  return list.length ? [element("h5", {}, title), element("ul", {}, list)] : [];
}

function conversationView({ conversation, failed = [] }) {
  const names = { call: "tool call", result: "tool result", error: "tool error" };
  const message = ([role, text, turn]) => {
    if (role === "note") return element("p", { class: "quiet" }, `(${text})`);
    const opens = role === "user" && turn > 0;
    const missed = failed.includes(turn);
    const label = `${names[role] ?? role}${opens ? `, turn ${turn}` : ""}`;
    const title = element("h5", {}, label, opens && missed && element("b", {}, " ✕ failed"));
    const kind = `said ${role}${missed ? " missed" : ""}`;
    return element("div", { class: kind }, title, element("pre", {}, text));
  };
  return element("div", { class: "conversation" }, conversation.map(message));
}

function checksOf({ parts = [], verdicts = [] }) {
  const left = [...verdicts];
  const explained = parts.map(([name, passed]) => {
    const at = left.findIndex(([criterion]) => name === criterion || name.endsWith(`: ${criterion}`));
    return [name, passed, at < 0 ? "" : left.splice(at, 1)[0][2]];
  });
  return [...explained, ...left].map(([name, passed, reason]) => [
    element("span", { class: passed ? "pass" : "fail" }, `${passed ? "✓" : "✕"} ${name}`),
    reason && element("span", { class: "reason" }, reason),
  ]);
}

function rolloutView(row, rollout) {
  const plain = !rollout.conversation;
  const partial = rollout.soft > 0 && rollout.soft < 1;
  return [
    rollout.conversation && conversationView(rollout),
    plain && (rollout.reply || rollout.hard !== undefined) && element("pre", {}, rollout.reply),
    plain && rollout.stop && element("p", { class: "detail" }, `The reply ended early: ${rollout.stop}.`),
    rollout.detail && element("p", { class: "detail" }, rollout.detail),
    partial && element("p", { class: "quiet" }, `Partial credit: ${rollout.soft.toFixed(2)}`),
    ...titled("Checks", checksOf(rollout)),
    ...titled("Tool calls", plain ? rollout.tools?.map((call) => element("code", {}, call)) : []),
    ...titled("Skills loaded", rollout.skills?.map((name) => element("code", {}, name))),
    ...titled("Files", rollout.files?.map((name) => element("code", {}, name))),
    rollout.stored && command(row, rollout),
  ].filter(Boolean);
}

function side(row, version) {
  const rollouts = under(row, version);
  const label = labels.get(version) ?? "an edit on trial";
  const outcome = (rollout) => tally([rollout]);
  const options = rollouts.map((r) => element("option", {}, `trial ${r.trial}: ${outcome(r).kind}`));
  const trials = element("select", { "aria-label": `Trial under ${label}` }, options);
  const state = rollouts.length > 1 ? trials : element("span", {}, outcome(rollouts[0]).text);
  const body = element("div", {});
  const view = element("div", {}, element("h4", {}, label, " ", state), body);
  const show = () => {
    const rollout = rollouts[trials.selectedIndex];
    view.className = `side ${outcome(rollout).kind}`;
    body.replaceChildren(...rolloutView(row, rollout));
  };
  trials.selectedIndex = Math.max(0, rollouts.findIndex((r) => !r.hard));
  trials.addEventListener("change", show);
  show();
  return view;
}

function caseView(row) {
  const all = (row.rollouts ?? []).map((r) => r.version);
  const first = [...labels.keys()].filter((id) => all.includes(id));
  const sides = [...new Set([...first, ...all])].map((version) => side(row, version));
  const view = element(
    "div",
    { class: "case" },
    row.task && !row.rollouts?.every((r) => r.conversation) && element("pre", { class: "task" }, row.task),
    row.error && element("pre", { class: "error" }, row.error),
    element("div", { class: "sides" }, sides),
  );
  return element("tr", { class: "opened" }, element("td", { colspan: labels.size + 1 }, view));
}

// The grid

function rowView(row) {
  const opener = element("button", { type: "button", "aria-expanded": false }, row.id);
  const tags = element("small", {}, [row.split, row.type].filter(Boolean).join(" · "));
  const finding = row.finding && element("small", { class: `finding ${row.finding}` }, row.finding);
  const cells = grid.versions.map(({ id }) => {
    const result = tally(under(row, id));
    const unrun = { class: "cell unrun", role: "img", title: "Not run" };
    const attributes = result ? { class: `cell ${result.kind}` } : unrun;
    return element("td", {}, element("span", attributes, result?.text ?? "–"));
  });
  const gist = row.task && element("span", { class: "gist" }, row.task.slice(0, GIST));
  const head = element("th", { scope: "row" }, opener, finding, tags, gist);
  const view = element("tr", {}, head, cells);
  view.addEventListener("click", () => {
    const open = opener.getAttribute("aria-expanded") === "true";
    opener.setAttribute("aria-expanded", !open);
    if (open) view.nextElementSibling.remove();
    else view.after(caseView(row));
  });
  return view;
}

let matching = [];
let drawn = 0;

function drawMore(number) {
  const views = matching.slice(drawn, drawn + number).map(rowView);
  drawn += views.length;
  byId("grid").tBodies[0].append(...views);
  byId("more").hidden = drawn === matching.length;
  byId("more").textContent = `Show more (${(matching.length - drawn).toLocaleString("en")} left)`;
  const [some, all] = [matching, rows].map((list) => list.length.toLocaleString("en"));
  byId("found").textContent = `${some} of ${all}`;
  return views[0]?.querySelector("button");
}

function draw(found) {
  [matching, drawn] = [found, 0];
  byId("grid").tBodies[0].replaceChildren();
  return drawMore(FIRST_PAGE);
}

function filtered() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [result, split] = [RESULTS[byId("result").value], byId("split").value];
  return rows.filter(
    (row) =>
      (!result || result(row)) &&
      (!split || row.split === split) &&
      (!words.length || mentions(row, words)),
  );
}

function goTo(id) {
  byId("result").value = byId("split").value = "";
  byId("search").value = id;
  const wanted = rows.filter((row) => row.id === id);
  const opener = draw([...wanted, ...filtered().filter((row) => row.id !== id)]);
  opener?.click();
  setTimeout(() => opener?.focus({ preventScroll: true }));
}

function offer(select, names) {
  select.append(...names.map((name) => element("option", {}, name)));
  select.hidden = !names.length;
}

function startGrid() {
  rows.forEach(classify);
  rows.sort((a, b) => a.rank - b.rank);
  const heads = ["Case", ...labels.values()].map((text) => element("th", { scope: "col" }, text));
  byId("grid").tHead.append(element("tr", {}, heads));
  offer(byId("result"), Object.keys(RESULTS).filter((name) => rows.some(RESULTS[name])));
  const used = (split) => rows.some((row) => row.split === split);
  offer(byId("split"), ["train", "selection", "test"].filter(used));
  document.querySelector(".filters").addEventListener("input", () => draw(filtered()));
  byId("more").addEventListener("click", () => drawMore(PAGE).focus());
  draw(rows);
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("a[data-case]")) goTo(target.dataset.case);
  else if (target.matches("a.from")) byId(target.hash.slice(1)).open = true;
  else if (target.matches(".command button")) copy(target);
});

if (byId("grid")) startGrid();
