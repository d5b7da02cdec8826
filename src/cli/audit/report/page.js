"use strict";
// The data comes from agents. It reaches the page as text nodes and in no other way.
const byId = (id) => document.getElementById(id);
const { made, sessions, rows } = JSON.parse(byId("data").textContent);
const form = byId("filters");
const FACETS = ["machine", "user", "tool", "rule", "category", "decision"];
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const STEPS = [[SECOND, "second"], [10 * SECOND, "10 seconds"], [MINUTE, "minute"], [10 * MINUTE, "10 minutes"],
  [HOUR, "hour"], [6 * HOUR, "6 hours"], [DAY, "day"], [7 * DAY, "week"], [30 * DAY, "30 days"], [365 * DAY, "year"]];
const MOST_BARS = 90;
const MOST_RANKED = 6;

const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");
const number = (count) => count.toLocaleString("en");
const isDenial = (row) => row.decision === "deny";
const span = (some) => some.reduce(([first, last], { time }) => [Math.min(first, time), Math.max(last, time)], [Infinity, 0]);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function grouped(some, key) {
  const groups = new Map();
  for (const row of some) (groups.get(row[key]) ?? groups.set(row[key], []).get(row[key])).push(row);
  return groups;
}

// Draws `items` a page at a time, so that a long list costs nothing until it is asked for.
function paged(list, footer, items, size, draw) {
  let shown = 0;
  const more = element("button", { type: "button" });
  more.onclick = () => {
    list.append(...items.slice(shown, shown += size).map(draw));
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    if (shown < items.length) footer.append(more); else more.remove();
  };
  more.onclick();
}

function chart(denials, all) {
  const [bars, axis] = [byId("chart"), byId("axis")];
  axis.replaceChildren();
  if (!denials.length) return bars.replaceChildren(element("p", {}, "Nothing was denied."));
  const [first, last] = span(all);
  const [step, unit] = STEPS.find(([step]) => (last - first) / step < MOST_BARS) ?? STEPS.at(-1);
  const start = first - first % step;
  const counts = Array(Math.max(12, Math.floor((last - start) / step) + 1)).fill(0);
  for (const row of denials) counts[Math.floor((row.time - start) / step)]++;
  const peak = Math.max(...counts);
  bars.replaceChildren(...counts.map((count, index) => {
    const bar = element("div", { title: `${stamp(start + index * step)}: ${number(count)}` });
    bar.style.height = `${count && Math.max(2, 100 * count / peak)}%`;
    return bar;
  }));
  const labels = [stamp(start), `Each bar is one ${unit}; the highest has ${number(peak)}`.replace(/one (?=\d)/, ""),
    stamp(start + counts.length * step)];
  axis.append(...labels.map((label) => element("span", {}, label)));
}

function ranking(denials, facet) {
  const list = byId(`by-${facet}`);
  const groups = [...grouped(denials, facet)].sort((a, b) => b[1].length - a[1].length);
  list.replaceChildren(...(groups.length ? [] : [element("p", {}, "None.")]));
  paged(list, list, groups, MOST_RANKED, ([name, group]) => {
    const onclick = () => { form.elements[facet].value = name; changed(); };
    const bar = element("button", { className: "rank", title: name, onclick },
      element("span", {}, name), element("b", {}, number(group.length)));
    bar.style.setProperty("--share", `${100 * group.length / groups[0][1].length}%`);
    return bar;
  });
}

function event(row) {
  const basis = [row.rule, row.source, row.by && row.by !== "policy" && `decided by ${row.by}`].filter(Boolean);
  return element("tr", {},
    element("td", { className: "quiet" }, stamp(row.time)),
    element("td", { className: ["allow", "ask", "deny"].includes(row.decision) ? row.decision : "" }, row.decision),
    element("td", {}, element("code", {}, row.what)),
    element("td", {}, row.why, element("small", {}, basis.join(" · "))));
}

function timeline(events, isOpen) {
  const { id, user, machine, job, workspace, policy } = sessions[events[0].session];
  const denied = events.filter(isDenial).length;
  const details = element("details", { open: isOpen }, element("summary", {},
    element("code", {}, id), element("span", { className: "quiet" }, stamp(events[0].time)), element("b", {}, user),
    element("span", {}, machine ? `${machine}:${workspace}` : workspace),
    element("span", { className: "quiet" }, `policy ${policy}${job && `, job ${job}`}`),
    element("span", { className: denied ? "deny" : "quiet" }, `${number(denied)} denied`)));
  const fill = () => {
    details.ontoggle = null;
    const head = element("tr", {}, ...["Time", "Decision", "What", "Why"].map((name) => element("th", {}, name)));
    const table = details.appendChild(element("table", {}, head));
    paged(table, details, events, 500, event);
  };
  if (isOpen) fill(); else details.ontoggle = fill;
  return details;
}

function draw() {
  const wanted = Object.fromEntries(new FormData(form));
  const search = wanted.search.toLowerCase();
  const [from, to] = [wanted.from ? Date.parse(wanted.from) : -Infinity, wanted.to ? Date.parse(wanted.to) + DAY : Infinity];
  const chosen = rows.filter((row) => row.time >= from && row.time < to && row.text.includes(search)
    && FACETS.every((facet) => !wanted[facet] || row[facet] === wanted[facet]));
  const denials = chosen.filter(isDenial);
  const timelines = [...grouped(chosen, "session").values()].reverse();
  const totals = [["Denials", denials.length], ["Decisions", chosen.filter((row) => row.decision).length],
    ["Sessions", timelines.length], ["Users", grouped(chosen, "user").size]];
  byId("totals").replaceChildren(...totals.map(([name, count]) => element("div", {}, element("b", {}, number(count)), name)));
  chart(denials, chosen);
  for (const facet of ["category", "rule", "user", "tool"]) ranking(denials, facet);
  const list = byId("sessions");
  list.replaceChildren(...(timelines.length ? [] : [element("p", {}, "No record matches.")]));
  paged(list, list, timelines, 50, (events) => timeline(events, events === timelines[0]));
}

// The filters live in the address, so that a view can be passed on.
function changed() {
  history.replaceState(null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
  draw();
}

function restore() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const field of form.elements) if (field.name) field.value = saved.get(field.name) ?? "";
  draw();
}

for (const row of rows) {
  const { id, user, machine, workspace } = sessions[row.session];
  Object.assign(row, { user, machine });
  if (isDenial(row)) row.rule ||= "(no rule)";
  row.text = [row.what, row.why, row.rule, id, workspace].join("\n").toLowerCase();
}
for (const facet of FACETS) {
  const names = [...grouped(facet === "tool" ? rows.filter((row) => row.decision) : rows, facet).keys()].filter(Boolean).sort();
  form.elements[facet].append(new Option("All", ""), ...names.map((name) => new Option(name, name)));
}
byId("period").textContent = `${rows.length ? span(rows).map(stamp).join(" to ") : "No records"}. Made ${stamp(made)}. Times are UTC.`;
form.oninput = changed;
form.onsubmit = (submission) => submission.preventDefault();
byId("clear").onclick = () => { form.reset(); changed(); };
window.onhashchange = restore;
restore();
