"use strict";

const byId = (id) => document.getElementById(id);

// Control characters and the marks that reorder text are spelled out, as in the terminal.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
function printable(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

// Strings become text nodes, so nothing that an agent wrote is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) {
    if (child) node.append(typeof child === "string" ? printable(child) : child);
  }
  return node;
}

const quiet = (text) => element("p", { className: "quiet" }, text);
const section = (title, ...children) =>
  element("section", {}, element("h3", {}, title), ...children);
const block = (...children) => element("pre", { tabIndex: 0 }, ...children);
const folded = (title, content) => element("details", {}, element("summary", {}, title), content);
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

function table(header, rows) {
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

function patchOrGone(patch, name) {
  if (patch === null) return quiet(`The ${name} that this was graded with is no longer in the repository.`);
  return diff(patch);
}

// Alone, an attempt has the reference beside its patch. Beside another, the patches are side by side.
function evidence(attempt, challenge, isAlone) {
  const stored = attempt.patch !== undefined;
  const patches = [section("The agent's patch", diff(attempt.patch))];
  if (isAlone) patches.push(section("The real fix (reference)", patchOrGone(challenge.reference, "fix")));
  const assertion = attempt.assertion && Object.assign(block(attempt.assertion), { className: "assertion" });
  return [
    list(attempt.remarks),
    attempt.command && element("p", {}, "Fill it in with ", element("code", {}, attempt.command)),
    assertion && section("Why it failed", assertion),
    attempt.failing?.length && section("Tests that did not pass", list(attempt.failing)),
    stored && element("div", { className: "columns" }, patches),
    attempt.quality && section("Would it be merged?", list(attempt.quality)),
    attempt.log && section("Test log", block(attempt.log)),
    ...(attempt.transcripts ?? []).map(transcript),
    attempt.steps && section("Cost and time", table(challenge.stepHeader, attempt.steps)),
    stored && section("Network", list(attempt.egress) ?? quiet("No connection was tried.")),
    stored && element("p", { className: "quiet" }, "Long texts are shortened here. For the files, run ",
      element("code", {}, `berbench report cell ${attempt.key.slice(0, 12)}${challenge.flags}`)),
  ];
}

async function unpack(index) {
  const text = atob(document.querySelectorAll("script.packed")[index].textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const grid = byId("grid");
const dialog = byId("cell");
const rows = grid ? [...grid.tBodies[0].rows] : [];
const heads = grid ? [...grid.tHead.rows[0].cells].slice(1) : [];
const named = (nodes, name) => nodes.findIndex((node) => node.dataset.name === name);

// What the dialog shows is all in the address, so that every view of a cell has a link.
let place = new URLSearchParams();
let unpacked = { index: -1 };

function remember(name, value) {
  if (value) place.set(name, value);
  else place.delete(name);
  byId("link").href = `#${place}`;
  history.replaceState(null, "", `#${place}`);
}

function pane(challenge, column, attemptKey, isAlone) {
  const attempts = challenge.squares[column];
  const body = element("div", {}, quiet("This run did not include this cell."));
  const buttons = attempts.map((attempt) => {
    const button = element("button", { type: "button" }, `Attempt ${attempt.number}: ${attempt.verdict}`);
    button.dataset.verdict = attempt.verdict;
    button.onclick = () => {
      for (const each of buttons) each.setAttribute("aria-pressed", each === button);
      body.replaceChildren(element("div", {}, evidence(attempt, challenge, isAlone)));
      remember(attemptKey, attempts.length > 1 && attempt.number);
    };
    return button;
  });
  const asked = attempts.findIndex((attempt) => String(attempt.number) === place.get(attemptKey));
  const failed = attempts.findIndex((attempt) => attempt.steps && attempt.verdict !== "passed");
  buttons[[asked, failed, 0].find((index) => index >= 0)]?.click();
  const title = isAlone ? null : element("h3", {}, heads[column].textContent);
  return element("div", { className: "pane" }, title, element("nav", { ariaLabel: "Attempts" }, buttons), body);
}

async function show(address) {
  const index = named(rows, address.get("challenge"));
  const column = named(heads, address.get("config"));
  if (index < 0 || column < 0) return;
  if (unpacked.index !== index) unpacked = { index, content: unpack(index) };
  const challenge = await unpacked.content;
  const row = rows[index];
  const other = named(heads, address.get("versus"));
  const isAlone = other < 0;
  place = address;
  remember("config", place.get("config"));

  const caption = row.cells[0].title && `: ${row.cells[0].title}`;
  byId("cell-title").textContent = `${heads[column].textContent} on challenge ${row.dataset.name}${caption}`;
  const choices = heads.map((head, each) => each !== column && element("option",
    { value: head.dataset.name, selected: each === other }, `${row.cells[each + 1].textContent} ${head.textContent}`));
  byId("versus").replaceChildren(element("option", { value: "" }, "Compare with…"), ...choices.filter(Boolean));
  byId("task").replaceChildren(element("div", {},
    challenge.prompt && folded("Prompt", block(challenge.prompt)),
    challenge.tests !== "" && folded("Hidden tests", patchOrGone(challenge.tests, "test patch")),
    !isAlone && folded("The real fix (reference)", patchOrGone(challenge.reference, "fix"))));
  const panes = [pane(challenge, column, "attempt", isAlone)];
  if (!isAlone) panes.push(pane(challenge, other, "versus-attempt", false));
  byId("panes").replaceChildren(...panes);
  if (dialog.open) return;
  select(row.cells[column + 1]);
  current.focus();
  dialog.showModal();
  dialog.querySelector("[aria-pressed=true]")?.focus();
  dialog.scrollTop = 0;
}

function openSquare(square) {
  const challenge = square.parentElement.dataset.name;
  show(new URLSearchParams({ challenge, config: heads[square.cellIndex - 1].dataset.name }));
}

// The grid is one tab stop, however many squares it has.
let current = null;
function select(square) {
  current?.removeAttribute("tabindex");
  current = square;
  square?.setAttribute("tabindex", 0);
}

const shown = (nodes) => nodes.filter((node) => !node.hidden);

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
  const moved = (nodes, from, by) => nodes[Math.max(0, Math.min(nodes.indexOf(from) + by, nodes.length - 1))];
  const row = moved(shown(rows), current.parentElement, move[0]);
  const head = moved(shown(heads), heads[current.cellIndex - 1], move[1]);
  select(row.cells[head.cellIndex]);
  current.focus({ preventScroll: true });
  current.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function filter() {
  const text = byId("find").value.trim().toLowerCase();
  const tags = [byId("outcome").value, byId("group").value].filter(Boolean);
  for (const row of rows) {
    const matches = row.cells[0].textContent.toLowerCase().includes(text);
    row.hidden = !(matches && tags.every((tag) => row.classList.contains(tag)));
  }
  const names = byId("find-config").value.toLowerCase().split(",").map((name) => name.trim()).filter(Boolean);
  for (const head of heads) {
    const hidden = names.length > 0 && !names.some((name) => head.textContent.toLowerCase().includes(name));
    if (head.hidden === hidden) continue;
    head.hidden = hidden;
    for (const row of rows) row.cells[head.cellIndex].hidden = hidden;
  }
  byId("count").textContent = `${shown(rows).length} of ${rows.length} challenges`;
  select(shown(rows)[0]?.cells[shown(heads)[0]?.cellIndex]);
}

if (grid) {
  filter();
  byId("filters").oninput = filter;
  grid.onkeydown = onKey;
  grid.onclick = ({ target }) => target.tagName === "TD" && openSquare(target);
  onhashchange = () => show(new URLSearchParams(location.hash.slice(1)));
  onhashchange();
}

byId("versus").onchange = ({ target }) => {
  remember("versus-attempt", "");
  remember("versus", target.value);
  show(place);
};
byId("close").onclick = () => dialog.close();
dialog.onclose = () => dialog.open || history.replaceState(null, "", location.pathname + location.search);
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
};
