// A narrow page shows a figure's panels one under another.
for (const box of document.querySelectorAll('[data-cuts]:not([data-cuts=""])')) {
  const edges = [0, ...box.dataset.cuts.split(" ").map(Number), 1];
  const panels = Object.assign(document.createElement("div"), { className: "panels", ariaHidden: true });
  edges.slice(1).forEach((right, k) => {
    const panel = panels.appendChild(document.createElement("div"));
    panel.style.setProperty("--left", edges[k]);
    panel.style.setProperty("--share", right - edges[k]);
    panel.append(box.firstChild.cloneNode());
  });
  box.append(panels);
}

// What is still too wide says so.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    target.parentNode.classList.toggle("overflows", target.scrollWidth > target.clientWidth + 2);
  }
});
for (const box of document.querySelectorAll(".scroll")) widths.observe(box);

// Evidence that is folded away opens when a link leads to it.
function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  const folded = target?.closest("details:not([open])");
  if (!folded) return;
  folded.open = true;
  target.scrollIntoView();
}
for (const link of document.querySelectorAll('a[href^="#"]')) link.onclick = () => unfold(link.hash);
unfold(location.hash);
