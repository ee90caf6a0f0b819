// The page is whole without this. It adds a size slider and a viewer, and brings the best step into view.
const grid = document.querySelector(".grid");

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addSlider() {
  const value = parseInt(getComputedStyle(grid).getPropertyValue("--cell"));
  const slider = add(grid.parentNode, "input", { type: "range", min: 64, max: 640, value, title: "Picture size" });
  slider.oninput = () => grid.style.setProperty("--cell", `${slider.value}px`);
}

// The nearest figure with a picture, this many columns and rows away at a time.
function neighbour(figure, across, down) {
  const rows = [...grid.querySelectorAll(figure.closest(".pair") ? ".pair" : ".cells")];
  let row = rows.indexOf(figure.parentNode);
  let column = [...figure.parentNode.children].indexOf(figure);
  for (;;) {
    const next = rows[(row += down)]?.children[(column += across)];
    if (!next || next.querySelector("a")) return next;
  }
}

function addViewer() {
  const viewer = add(document.body, "dialog");
  const image = add(viewer, "img", { onclick: () => viewer.close() });
  const caption = add(viewer, "p");
  const buttons = add(viewer, "div");
  let shown;
  const show = (figure) => {
    if (!figure) return;
    shown = figure;
    image.src = figure.querySelector("a").href;
    const parts = [
      ...figure.querySelectorAll("figcaption > *"),
      ...figure.closest(".row").querySelectorAll("h4 > *"),
      figure.closest(".band").querySelector("h3"),
    ];
    caption.textContent = parts.map((part) => part.textContent).join(" · ");
  };
  const moves = { ArrowLeft: ["←", -1, 0], ArrowUp: ["↑", 0, -1], ArrowDown: ["↓", 0, 1], ArrowRight: ["→", 1, 0] };
  const move = (key) => show(neighbour(shown, moves[key][1], moves[key][2]));
  for (const key in moves) add(buttons, "button", { textContent: moves[key][0], onclick: () => move(key) });
  add(buttons, "button", { textContent: "Close", onclick: () => viewer.close() });
  viewer.onkeydown = (event) => {
    if (event.key in moves) move(event.key);
  };
  grid.onclick = (event) => {
    if (!event.target.closest("a") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    show(event.target.closest("figure"));
    viewer.showModal();
  };
}

if (grid) {
  addSlider();
  addViewer();
  const best = grid.querySelector("figure.best.step")?.getBoundingClientRect();
  const view = grid.getBoundingClientRect();
  grid.scrollLeft += best ? best.x + best.width / 2 - view.x - view.width / 2 : grid.scrollWidth;
}
