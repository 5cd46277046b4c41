const tooltip = document.getElementById("tooltip");
let tooltipScrollY = 0;

function showTooltip(text, { clientX, clientY }) {
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  tooltipScrollY = scrollY;
  const { width, height } = tooltip.getBoundingClientRect();
  const left = Math.max(4, Math.min(clientX + 14, document.documentElement.clientWidth - width - 4));
  const top = clientY + height + 24 < innerHeight ? clientY + 18 : clientY - height - 10;
  tooltip.style.translate = `${left}px ${top}px`;
}

// Anything with `data-tip` has one. A canvas changes its own as the pointer moves.
addEventListener("pointermove", (event) => showTooltip(event.target.closest?.("[data-tip]")?.dataset.tip, event));
// A scroll is reported a frame late, and must not hide what the pointer has found since.
addEventListener("scroll", () => (tooltip.hidden ||= scrollY !== tooltipScrollY), { passive: true });
addEventListener("keydown", () => (tooltip.hidden = true));
