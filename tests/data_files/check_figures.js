// Measures the figures of tests/report/browser_test.cpp as the browser has laid them out, and replaces them by a list
// of what is wrong. Each lies in a <figure> whose title is its file's path.
(() => {
  const faults = new Set();
  const all = (scope, selector) => [...scope.querySelectorAll(selector)];
  const boxOf = (element) => element.getBoundingClientRect();
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const holds = (a, b) => b.left > a.left - 1 && b.right < a.right + 1 && b.top > a.top - 1 && b.bottom < a.bottom + 1;

  // Without the empty room above and below the letters.
  function letters(text) {
    const { x, y, width, height } = boxOf(text);
    return text.closest("[transform^=rotate]") ? boxOf(text) : new DOMRect(x, y + 2, width, height - 4);
  }

  function checkLabels(svg, fault) {
    const labels = all(svg, "text").filter((text) => text.textContent);
    const boxes = labels.map(letters);
    const data = all(svg, "path, .bar, .range, .axis, .frame, .plot .area, .key .curve, .solid").map(boxOf);
    labels.forEach((label, i) => {
      const other = boxes.findIndex((box, j) => j < i && overlap(box, boxes[i]));
      if (other >= 0) fault(`"${label.textContent}" touches "${labels[other].textContent}"`);
      if (data.some((box) => overlap(box, boxes[i]))) fault(`"${label.textContent}" touches data`);
    });
    for (const part of all(svg, "text, path, rect, .solid")) {
      if (!holds(boxOf(svg), boxOf(part))) fault(`${part.outerHTML} is outside`);
    }
    for (const line of all(svg, ".key polyline")) {
      if (!holds(boxOf(line.parentNode.querySelector("rect")), boxOf(line))) fault("a line leaves the legend");
    }
  }

  // A curve's box ignores clipping. Every second plot of loss curves is an enlargement, which need only hold the ends.
  function checkCurves(svg, name, fault) {
    all(svg, ".plot").forEach((plot, i) => {
      const isEnlarged = /by-(tokens|time)/.test(name) && i % 2 === 1;
      for (const curve of all(plot, ".curve")) {
        const part = isEnlarged ? curve.closest(".mark").lastElementChild : curve;
        const { x, y, width, height } = boxOf(part);
        const box = isEnlarged ? new DOMRect(x + width / 2, y + height / 2) : boxOf(part);
        if (!holds(boxOf(plot.querySelector(".area")), box) || part.matches(".arrow")) fault("a curve is cut");
      }
    });
    for (const curve of all(svg, ".solid")) {
      const trials = all(curve.closest(".mark"), ".dot");
      const top = Math.min(...all(svg, ".grid").map((line) => boxOf(line).top).filter((y) => y <= boxOf(curve).top));
      if (curve.ownerSVGElement !== svg || trials.length !== curve.points.length || top === Infinity) {
        fault("a valley is cut");
      }
    }
  }

  // An arm keeps its look, and no other arm has its shape, filling and dashes.
  function checkMarks(svg, looks, fault) {
    for (const dot of all(svg, "[data-series] .dot")) {
      const arm = dot.closest("[data-series]");
      const grey = [dot.getAttribute("d"), dot.className.baseVal, arm.className.baseVal.match(/d\d/)].join();
      const look = { grey, colour: getComputedStyle(dot).color };
      const known = (looks[arm.dataset.series] ??= look);
      if (known.grey !== grey || known.colour !== look.colour) fault(`arm ${arm.dataset.series} changes its look`);
    }
    const greys = Object.values(looks).map((look) => look.grey);
    if (new Set(greys).size < greys.length) fault("two arms differ only in colour");
  }

  const looks = {};
  const figures = all(document, "figure");
  for (const figure of figures) {
    const fault = (what) => faults.add(`${figure.title}: ${what}`);
    const svg = figure.querySelector("svg");
    checkLabels(svg, fault);
    checkCurves(svg, figure.title, fault);
    checkMarks(svg, looks, fault);
  }
  document.body.textContent = [...faults].join("\n") || `${figures.length} figures are clean`;
})();
