// The report's flame graph. A click zooms in on a call, and a second one back out.

function drawFlame(top) {
  const [left, width] = top ? [top[1], top[2]] : [0, 1];
  const wanted = byId("flame-search").value.trim().toLowerCase();
  let [matched, coveredUntil, rows] = [0, 0, 0];
  byId("flame").replaceChildren();
  for (const box of data.flame) {
    const [depth, start, share, label, isUsers] = box;
    const isFound = wanted && label.toLowerCase().includes(wanted);
    if (isFound && start >= coveredUntil - 1e-9) [matched, coveredUntil] = [matched + share, start + share];
    const [from, to] = [start, start + share].map((edge) => clamp((edge - left) / width, 0, 1));
    if (to - from < 0.001) continue;
    rows = Math.max(rows, depth + 1);
    const className = wanted ? (isFound ? "found" : "") : isUsers ? "users" : "";
    const title = `${label}: ${(100 * share).toFixed(1)}%`;
    const element = add(byId("flame"), "button", { textContent: label, title, className });
    Object.assign(element.style, { left: `${100 * from}%`, width: `${100 * (to - from)}%`, top: `${18 * depth}px` });
    element.addEventListener("click", () => drawFlame(box === top ? null : box));
  }
  byId("flame").style.height = `${18 * rows}px`;
  byId("flame-note").textContent = wanted ? `${(100 * matched).toFixed(1)}% of the time matches`
    : `${byId("flame").dataset.samples} samples. Your own frames are blue. Click one to zoom.`;
}

if (byId("flame")) {
  byId("flame-search").addEventListener("input", () => drawFlame(null));
  byId("flame-search").addEventListener("keydown", (event) => event.stopPropagation());
  drawFlame(null);
}
