"use strict";

const table = document.querySelector("table.hosts");
const headers = [...table.tHead.rows[0].cells];
const search = document.querySelector("input[type=search]");
const shown = document.querySelector("output");
const hosts = [...table.tBodies];
const spaced = (text) => text.toLowerCase().replace(/[\s,]+/g, " ").trim();
const words = hosts.map((host) => ` ${spaced(host.dataset.words)} `);
const naturally = new Intl.Collator(undefined, { numeric: true }).compare;

// Words in quotes match whole. Until the quote is closed, the last may be unfinished.
function termsOf(query) {
  return [...query.matchAll(/"([^"]*)("?)|[^\s"]+/g)].map(([word, quoted, closed]) =>
    quoted === undefined ? spaced(word) : ` ${spaced(quoted)}${closed && " "}`,
  );
}

function showMatches() {
  const wanted = termsOf(search.value).filter((term) => term.trim());
  let count = 0;
  hosts.forEach((host, index) => {
    host.hidden = !wanted.every((word) => words[index].includes(word));
    count += !host.hidden;
  });
  shown.textContent = `${count.toLocaleString("en")} of ${hosts.length.toLocaleString("en")} shown`;
}

// Numeric columns start with the fullest host. A host without the resource comes last either way.
function sortBy(header) {
  const numeric = header.classList.contains("number");
  const before = header.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  headers.forEach((other) => other.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const keyed = hosts.map((host) => {
    const cell = host.rows[0].cells[header.cellIndex];
    return { host, key: (numeric ? cell.dataset.order : cell.textContent) ?? "" };
  });
  const compare = numeric ? (a, b) => a - b : naturally;
  keyed.sort((a, b) => !a.key - !b.key || compare(a.key, b.key) * (descending ? -1 : 1));
  table.replaceChildren(table.tHead);
  keyed.forEach(({ host }) => table.append(host));
}

function setOpen(host, open) {
  host.querySelector("button").setAttribute("aria-expanded", open);
  host.rows[1]?.remove();
  if (open) {
    const cell = host.insertRow().insertCell();
    cell.colSpan = headers.length;
    cell.innerHTML = host.querySelector("script").text; // escaped when the page was written
  }
}

function reveal(name) {
  const host = hosts.find((row) => row.dataset.host === name);
  if (!host) return;
  if (host.hidden) {
    search.value = "";
    showMatches();
  }
  setOpen(host, true);
  host.scrollIntoView();
}

function revealLinkedHost() {
  reveal(new URLSearchParams(location.hash.slice(1)).get("host"));
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  if (target.dataset.host) {
    reveal(target.dataset.host);
  } else if (table.tHead.contains(target)) {
    sortBy(target.parentElement);
  } else {
    const host = target.closest("tbody");
    setOpen(host, host.rows.length === 1);
  }
});
search.addEventListener("input", showMatches);
window.addEventListener("hashchange", revealLinkedHost);
sortBy(headers[0]);
showMatches();
table.classList.add("ready");
revealLinkedHost();
