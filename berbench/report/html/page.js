"use strict";

const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that an agent wrote is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const quiet = (text) => element("p", { className: "quiet" }, text);
const section = (title, ...children) =>
  element("section", {}, element("h3", {}, title), ...children);
const block = (...children) => element("pre", { tabIndex: 0 }, ...children);
const list = (items) =>
  items?.length ? element("ul", {}, items.map((item) => element("li", {}, item))) : null;

function diff(text) {
  if (!text) return quiet("No changes.");
  const kinds = [[/^(diff |index |--- |\+\+\+ )/, "file"], [/^\+/, "added"], [/^-/, "removed"], [/^@@/, "hunk"]];
  const lines = text.trimEnd().split("\n").map((line) => {
    const className = kinds.find(([pattern]) => pattern.test(line))?.[1] ?? "";
    return element("span", { className }, `${line}\n`);
  });
  const node = block(lines);
  node.className = "diff";
  return node;
}

function table([header, ...rows]) {
  const line = (tag, texts) =>
    element("tr", {}, texts.map((text, i) => element(tag, { className: i < 2 ? "words" : "" }, text)));
  const node = element("table", {}, line("th", header), rows.map((row) => line("td", row)));
  return element("div", { className: "scroll" }, node);
}

function transcript({ step, events }, _, steps) {
  const rows = events.map(([kind, text]) =>
    element("div", { className: `event ${kind}` }, element("b", {}, kind), element("div", {}, text)));
  const title = steps.length > 1 ? `Transcript of ${step}` : "Transcript";
  return section(title, rows.length ? rows : quiet("No output."));
}

function evidence(attempt, challenge) {
  const stored = attempt.patch !== undefined;
  const reference = challenge.reference === null
    ? quiet("The reference patch that this was graded with is no longer in the repository.")
    : diff(challenge.reference);
  return [
    list(attempt.remarks),
    attempt.command && element("p", {}, "Fill it in with ", element("code", {}, attempt.command)),
    attempt.steps && table(attempt.steps),
    challenge.prompt && element("details", {}, element("summary", {}, "Prompt"), block(challenge.prompt)),
    stored && element("div", { className: "columns" },
      section("The agent's patch", diff(attempt.patch)), section("The reference", reference)),
    attempt.failing?.length && section("Tests that did not pass", list(attempt.failing)),
    attempt.log && section("Test log", block(attempt.log)),
    ...(attempt.transcripts ?? []).map(transcript),
    stored && section("Egress", list(attempt.egress) ?? quiet("No connection was tried.")),
    stored && element("p", { className: "quiet" }, "Long texts are shortened here. For the files, run ",
      element("code", {}, `berbench report cell ${attempt.key.slice(0, 12)}`)),
  ];
}

async function unpack(index) {
  const text = atob(document.querySelectorAll("script.packed")[index].textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

let unpacked = { index: -1 };

async function openSquare(square) {
  const row = square.parentElement;
  const index = row.sectionRowIndex;
  if (unpacked.index !== index) unpacked = { index, content: unpack(index) };
  const challenge = await unpacked.content;
  const attempts = challenge.squares[square.cellIndex - 1];
  const config = grid.tHead.rows[0].cells[square.cellIndex].textContent;
  const buttons = attempts.map((attempt) => {
    const button = element("button", { type: "button" }, `Attempt ${attempt.number}: ${attempt.verdict}`);
    button.dataset.verdict = attempt.verdict;
    button.onclick = () => {
      for (const each of buttons) each.setAttribute("aria-pressed", each === button);
      byId("evidence").replaceChildren(element("div", {}, evidence(attempt, challenge)));
    };
    return button;
  });
  byId("cell-title").textContent = `${config} on challenge ${row.cells[0].textContent}`;
  byId("attempts").replaceChildren(...buttons);
  byId("evidence").replaceChildren(quiet("This run did not include this cell."));
  buttons[0]?.click();
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  buttons[0]?.focus();
}

const grid = byId("grid");
const dialog = byId("cell");

// The grid is one tab stop, however many squares it has.
let current = null;
function select(square) {
  current?.removeAttribute("tabindex");
  current = square;
  square?.setAttribute("tabindex", 0);
}

const shownRows = () => [...grid.tBodies[0].rows].filter((row) => !row.hidden);

function onKey(event) {
  if (event.altKey || event.metaKey) return;
  if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    openSquare(current);
    return;
  }
  const far = event.ctrlKey ? Infinity : 0;
  const move = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-10, 0], PageDown: [10, 0], Home: [-far, -Infinity], End: [far, Infinity],
  }[event.key];
  if (!move) return;
  event.preventDefault();
  const within = (value, least, most) => Math.max(least, Math.min(value, most));
  const rows = shownRows();
  const { cells } = rows[within(rows.indexOf(current.parentElement) + move[0], 0, rows.length - 1)];
  select(cells[within(current.cellIndex + move[1], 1, cells.length - 1)]);
  current.focus({ preventScroll: true });
  current.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function filter() {
  for (const row of grid.querySelectorAll("tr.alike")) row.hidden = byId("telling").checked;
  select(shownRows()[0]?.cells[1]);
}

if (grid) {
  filter();
  byId("telling").onchange = filter;
  grid.onkeydown = onKey;
  grid.onclick = ({ target }) => {
    if (target.tagName !== "TD") return;
    select(target);
    target.focus();
    openSquare(target);
  };
}

byId("close").onclick = () => dialog.close();
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
};
