"use strict";

// The address holds the search, the order and the open host. Controls change the address, and `show` follows it.

const fleet = JSON.parse(document.getElementById("fleet").text);
const table = document.querySelector("table.hosts");
const headers = [...table.tHead.rows[0].cells];
const titles = headers.map((header) => header.textContent);
const search = document.querySelector("input[type=search]");
const order = document.querySelector("select");
const missing = document.querySelector(".missing");
const naturally = new Intl.Collator(undefined, { numeric: true }).compare;
const inDigits = new Intl.NumberFormat("en").format;
const searchable = (text) => text.toLowerCase().replace(/[\s,"]+/g, " ").trim();

const commonWords = fleet.commonWords.map((words) => ` ${searchable(words)} `);
const hosts = fleet.hosts.map(([name, state, zone, labels, guests, amounts, common], index) => {
  const values = { Host: name, State: state, Zone: zone, Labels: labels, Guests: guests };
  fleet.measures.forEach((measure, position) => (values[measure] = amounts[position] || undefined));
  const own = [name, state, zone, labels, labels.replaceAll("=", " ")].join(" ");
  return { name, index, values, words: [` ${searchable(own)} `, commonWords[common]], body: bodyOf(values) };
});
const byName = new Map(hosts.map((host) => [host.name, host]));
let shown = { sort: null, host: null };
let pieces;

function element(name, properties, ...content) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...content);
  return made;
}

function bodyOf(values) {
  const button = element("button", { ariaExpanded: "false" }, values.Host);
  const cells = titles.slice(1).map((title) => {
    const cell = element("td", {}, ...contentOf(title, values[title]));
    cell.dataset.title = title;
    cell.classList.toggle("number", typeof values[title] !== "string");
    cell.classList.toggle("violation", title === "State" && values.State !== "enabled");
    return cell;
  });
  const body = element("tbody", {}, element("tr", {}, element("th", { scope: "row" }, button), ...cells));
  body.dataset.host = values.Host;
  return body;
}

function contentOf(title, value) {
  if (!Array.isArray(value)) return value === undefined || value === "" ? [] : [value];
  const [used, total] = value;
  const unit = fleet.inMb.includes(title) ? 1024 : 1;
  const bar = element("span", { className: used > total ? "bar over" : "bar" });
  bar.style.setProperty("--used", `${Math.min(100, Math.round((100 * used) / Math.max(total, 1)))}%`);
  return [`${inDigits(Math.ceil(used / unit))} of ${inDigits(Math.ceil(total / unit))}`, bar];
}

// Words in quotes match whole. Until the quote is closed, the last may be unfinished.
function termsOf(query) {
  return [...query.matchAll(/"([^"]*)("?)|[^\s"]+(?:"[^\s"]+)*/g)]
    .map(([word, quoted, closed]) => (quoted === undefined ? searchable(word) : ` ${searchable(quoted)}${closed && " "}`))
    .filter((term) => term.trim());
}

function matches(host, terms) {
  return terms.every((term) => host.words.some((words) => words.includes(term)));
}

// In each order the host with the highest key is the fullest.
const FULLNESS = {
  share: ([used, total]) => used / Math.max(total, 1),
  used: ([used]) => used,
  free: ([used, total]) => used - total,
};

// A host without the resource comes last either way. The heading stays in place, and so keeps the focus.
function sortHosts({ sort, descending, by }) {
  const keyed = hosts.map((host) => {
    const value = host.values[sort];
    return { host, key: Array.isArray(value) ? FULLNESS[by](value) : value === "" ? undefined : value };
  });
  const compare = (a, b) => (typeof a === "string" ? naturally(a, b) : a - b) * (descending ? -1 : 1);
  const lacks = ({ key }) => key === undefined;
  keyed.sort((a, b) => lacks(a) - lacks(b) || (lacks(a) ? 0 : compare(a.key, b.key)));
  const sorted = document.createDocumentFragment();
  keyed.forEach(({ host }) => sorted.append(host.body));
  table.append(sorted);
  headers.forEach((header) => {
    header.ariaSort = header.textContent !== sort ? null : descending ? "descending" : "ascending";
  });
}

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function pictureOf(host) {
  pieces ??= await unpack(fleet.pieces);
  const pack = await unpack(fleet.packs[Math.floor(host.index / fleet.picturesPerPack)]);
  return pack[host.index % fleet.picturesPerPack].map((number) => pieces[number]).join("");
}

async function open(host) {
  const button = host.body.querySelector("button");
  button.ariaExpanded = "true";
  button.focus({ preventScroll: true });
  const picture = await pictureOf(host);
  if (shown.host !== host.name || host.body.rows.length > 1) return;
  const cell = host.body.insertRow().insertCell();
  cell.colSpan = headers.length;
  cell.innerHTML = picture; // escaped when the page was written
  for (const row of cell.querySelectorAll(".guests tr[data-guest]")) {
    for (const mark of cell.querySelectorAll(`span[data-guest="${row.dataset.guest}"]`)) {
      const { vcpu } = mark.dataset;
      const role = vcpu ? `: vCPU ${vcpu}` : mark.classList.contains("reserved") ? ": reserved" : "";
      mark.title ||= row.querySelector(".name").textContent + role;
    }
  }
  markGuests(host);
  host.body.scrollIntoView({ block: host.body.offsetHeight > innerHeight ? "start" : "nearest" });
}

function close(host) {
  const button = host.body.querySelector("button");
  if (host.body.contains(document.activeElement)) button.focus();
  button.ariaExpanded = "false";
  host.body.rows[1]?.remove();
}

// Mark the guests that match the most words of the search. The other words were for the host.
function markGuests(host) {
  const terms = termsOf(shown.q);
  const rows = [...host.body.querySelectorAll(".guests tr[data-guest]")];
  const hits = rows.map((row) => {
    const texts = [...row.querySelectorAll(".name, td:nth-child(3), td > div, td:last-child")].map((part) => part.textContent);
    const words = ` ${searchable([...texts, row.dataset.words].join(" "))} `;
    return terms.filter((term) => words.includes(term)).length;
  });
  const most = Math.max(1, ...hits);
  const found = new Set(rows.filter((_, position) => hits[position] === most).map((row) => row.dataset.guest));
  for (const part of host.body.querySelectorAll("[data-guest]")) {
    part.classList.toggle("found", found.has(part.dataset.guest));
  }
}

function addressed() {
  const keys = new URLSearchParams(location.hash.slice(1));
  return {
    q: keys.get("q") ?? "",
    sort: titles.includes(keys.get("sort")) ? keys.get("sort") : "Host",
    descending: keys.has("descending"),
    by: Object.hasOwn(FULLNESS, keys.get("by")) ? keys.get("by") : "share",
    host: keys.get("host") || null,
  };
}

function show() {
  const before = shown;
  shown = addressed();
  if (search.value !== shown.q) search.value = shown.q;
  order.value = shown.by;
  if (["sort", "descending", "by"].some((key) => before[key] !== shown[key])) sortHosts(shown);
  const terms = termsOf(shown.q);
  let count = 0;
  for (const host of hosts) {
    const hidden = !matches(host, terms) && host.name !== shown.host;
    if (host.body.hidden !== hidden) host.body.hidden = hidden;
    count += !hidden;
  }
  document.querySelector("output").textContent = `${inDigits(count)} of ${inDigits(hosts.length)} shown`;
  const [left, host] = [byName.get(before.host), byName.get(shown.host)];
  missing.textContent = shown.host !== null && !host ? `This fleet has no host named ${shown.host}.` : "";
  if (left && left !== host) close(left);
  if (host && host === left) markGuests(host);
  else if (host) open(host);
  else if (shown.host !== null && shown.host !== before.host) missing.focus();
}

// Only a change of host gets an entry in the history, so that Back closes what was opened.
function go(changes, how = "replaceState") {
  const keys = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) value ? keys.set(key, value) : keys.delete(key);
  history[how](null, "", `#${keys}`);
  show();
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  if (target.dataset.host) {
    go({ host: target.dataset.host }, target.dataset.host === shown.host ? "replaceState" : "pushState");
    byName.get(target.dataset.host)?.body.querySelector("button").focus();
  } else if (target.dataset.search) {
    go({ q: `"${searchable(target.dataset.search)}"`, host: null }, "pushState");
    search.focus();
  } else if (table.tHead.contains(target)) {
    const sort = target.textContent;
    go({ sort, descending: sort === shown.sort ? !shown.descending : target.matches(".number > *") });
  } else {
    const name = target.closest("tbody").dataset.host;
    go({ host: name === shown.host ? null : name }, "pushState");
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || shown.host === null) return;
  event.preventDefault(); // it would also empty the search
  go({ host: null }, "pushState");
});
search.addEventListener("input", () => {
  const host = byName.get(shown.host);
  go({ q: search.value, host: host && matches(host, termsOf(search.value)) ? host.name : null });
});
// The list must then begin with what the choice says, even if it was sorted by name or in reverse.
order.addEventListener("change", () => {
  const amounts = titles.filter((title) => fleet.measures.includes(title));
  go({ by: order.value, sort: amounts.includes(shown.sort) ? shown.sort : amounts[0], descending: true });
});
window.addEventListener("popstate", show);
show();
unpack(fleet.words).then((words) => {
  hosts.forEach((host, index) => host.words.push(` ${searchable(words[index])} `));
  search.disabled = false;
  show();
});
