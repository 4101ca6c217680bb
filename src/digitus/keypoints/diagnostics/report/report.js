// Shows one sample at a time, and enlarges pictures. Without scripts, the page lists every sample.
const viewer = document.getElementById("samples");
const slides = [...viewer.querySelectorAll(".slide")];
const kinds = [...viewer.querySelectorAll("button[data-kind]")];
const dialog = document.querySelector("dialog");
const switches = [...document.querySelectorAll(".controls input")];
let current = slides[0];

const ofKind = (kind) => slides.filter((slide) => slide.dataset.kind === kind);

function show(slide) {
  current = slide;
  const peers = ofKind(slide.dataset.kind);
  for (const other of slides) other.hidden = other !== slide;
  for (const button of kinds) button.setAttribute("aria-pressed", button.dataset.kind === slide.dataset.kind);
  document.getElementById("position").textContent = `${peers.indexOf(slide) + 1} of ${peers.length}`;
}

function step(by) {
  const peers = ofKind(current.dataset.kind);
  show(peers.at((peers.indexOf(current) + by) % peers.length));
}

for (const button of kinds) button.addEventListener("click", () => show(ofKind(button.dataset.kind)[0]));
document.getElementById("previous").addEventListener("click", () => step(-1));
document.getElementById("next").addEventListener("click", () => step(1));
document.getElementById("largest").addEventListener("click", () => show(slides[0]));
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !(dialog.open || event.altKey || event.metaKey || event.ctrlKey)) step(by);
});
for (const box of switches) {
  box.addEventListener("change", () => switches.forEach((other) => (other.checked = box.checked)));
}
for (const picture of viewer.querySelectorAll(".picture")) {
  picture.addEventListener("click", () => {
    dialog.lastElementChild.replaceChildren(picture.firstElementChild.cloneNode(true));
    dialog.showModal();
  });
}
dialog.lastElementChild.addEventListener("click", () => dialog.close());
for (const control of viewer.querySelectorAll(".controls [hidden]")) control.hidden = false;
show(slides.find((slide) => `#${slide.id}` === location.hash) ?? current);
