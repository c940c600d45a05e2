"use strict";
const byId = (id) => document.getElementById(id);
const { questions, paths, pictures, earlier, key } = JSON.parse(byId("data").textContent);
const KEYS = { s: "yes", d: "no", u: "unsure", z: "undo", backspace: "undo" };

// [question's index, answer], in the order given.
const given = JSON.parse(localStorage.getItem(key) ?? "[]");
let current;

const pairOf = (index) => questions[index].map((side) => paths[side[0]]);
const allAnswers = () => [...earlier, ...given.map(([index, word]) => [...pairOf(index), word])];

// The next question whose answer does not follow from those so far.
function nextQuestion() {
  const parents = new Map();
  const root = (path) => {
    while (parents.has(path)) path = parents.get(path);
    return path;
  };
  const roots = ([a, b]) => JSON.stringify([root(a), root(b)].sort());
  const answers = allAnswers();
  for (const [a, b, word] of answers) {
    if (word === "yes" && root(a) !== root(b)) parents.set(root(a), root(b));
  }
  const different = new Set(answers.filter((answer) => answer[2] === "no").map(roots));
  const isSettled = ([a, b]) => root(a) === root(b) || different.has(roots([a, b]));
  let index = given.length ? given.at(-1)[0] + 1 : 0;
  while (index < questions.length && isSettled(pairOf(index))) index++;
  return index;
}

function picture(row, image = new Image()) {
  return Object.assign(image, { src: pictures[row] ?? "", alt: row in pictures ? "" : "unreadable" });
}

function show() {
  current = nextQuestion();
  const done = current === questions.length;
  byId("pair").hidden = done;
  byId("end").hidden = !done;
  for (const id of ["yes", "no", "unsure"]) byId(id).disabled = done;
  byId("undo").disabled = !given.length;
  byId("count").textContent = done ? "Done" : `${current + 1} of ${questions.length}`;
  Object.assign(document.querySelector("progress"), { max: questions.length, value: current });
  if (done) return;
  document.querySelectorAll("figure").forEach((figure, side) => {
    const [asked, ...others] = questions[current][side];
    picture(asked, figure.querySelector("img"));
    figure.querySelector("figcaption").textContent = paths[asked];
    figure.querySelector(".others").replaceChildren(...others.map((row) => picture(row)));
  });
}

function act(action) {
  if (byId(action).disabled) return;
  if (action === "undo") given.pop();
  else given.push([current, action]);
  localStorage.setItem(key, JSON.stringify(given));
  show();
}

function save() {
  const line = (cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\n";
  const file = new Blob(["a,b,same\n", ...allAnswers().map(line)], { type: "text/csv" });
  const link = { href: URL.createObjectURL(file), download: "answers.csv" };
  Object.assign(document.createElement("a"), link).click();
}

for (const action of new Set(Object.values(KEYS))) byId(action).onclick = () => act(action);
byId("save").onclick = save;
document.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (action && !(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) act(action);
};
show();
