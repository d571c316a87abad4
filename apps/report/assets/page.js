// Values under the pointer, and arms that can be hidden. Whatever belongs to an arm has its number in data-series.
// Names are only ever read and written as textContent.
"use strict";

const tip = document.getElementById("tip");
const showAll = document.getElementById("show-all");
const switches = [...document.querySelectorAll("nav [data-series]")];
const hidden = new Set();
const cursor = document.createElementNS("http://www.w3.org/2000/svg", "line");
cursor.classList.add("cursor");

function showHidden() {
  for (const part of document.querySelectorAll("[data-series]")) {
    part.classList.toggle("off", hidden.has(part.dataset.series));
  }
  for (const button of switches) button.setAttribute("aria-pressed", !hidden.has(button.dataset.series));
  showAll.disabled = hidden.size === 0;
}

function onClick(event) {
  const series = event.target.closest("nav [data-series], .key")?.dataset.series;
  if (event.target === showAll) {
    hidden.clear();
  } else if (series === undefined) {
    return;
  } else if (event.type === "dblclick") {
    for (const button of switches) hidden.add(button.dataset.series);
    hidden.delete(series);
  } else if (!hidden.delete(series)) {
    hidden.add(series);
  }
  showHidden();
  highlight(document.body, undefined);
}

// Brings one series forward within `scope`, or none.
function highlight(scope, series) {
  for (const part of document.querySelectorAll(".near, .pointing")) part.classList.remove("near", "pointing");
  if (series === undefined || hidden.has(series)) return;
  scope.classList.add("pointing");
  for (const part of scope.querySelectorAll(`[data-series="${series}"]`)) part.classList.add("near");
}

function make(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

function showTip(event, ...content) {
  const gap = 16;
  tip.replaceChildren(...content);
  tip.hidden = false;
  const fitsRight = event.clientX + gap + tip.offsetWidth < document.documentElement.clientWidth;
  const top = Math.min(event.clientY - tip.offsetHeight / 2, innerHeight - tip.offsetHeight - 4);
  tip.style.left = `${Math.max(0, fitsRight ? event.clientX + gap : event.clientX - gap - tip.offsetWidth)}px`;
  tip.style.top = `${Math.max(4, top)}px`;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const leastBy = (items, measure) => items.reduce((best, item) => (measure(item) < measure(best) ? item : best));

// For each visible curve that reaches this far, its point nearest to x. data-values holds what the points stand for.
function readCurves(plot, x) {
  const { x: left, width } = plot.querySelector(".area").getBBox();
  return [...plot.querySelectorAll(".mark:not(.off) [data-values]")].flatMap((curve) => {
    const values = curve.dataset.values.split(" ").map((pair) => pair.split(",").map(Number));
    const points = [...curve.points]
      .map((point, i) => ({ x: point.x, y: point.y, at: values[i][0], value: values[i][1] }))
      .filter((point) => point.x > left - 1);
    if (points.length === 0 || x > points.at(-1).x + 0.05 * width) return [];
    return [{ ...leastBy(points, (point) => Math.abs(point.x - x)), series: curve.closest(".mark").dataset.series }];
  });
}

function showCurves(event, plot) {
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
  const readings = readCurves(plot, pointer.x).sort((a, b) => b.value - a.value);
  if (readings.length === 0) return;
  const nearest = leastBy(readings, (point) => Math.hypot(point.x - pointer.x, point.y - pointer.y));
  const label = (point) => `${compact.format(point.at)} ${plot.dataset.unit}`;
  const isAligned = readings.every((point) => point.at === nearest.at);
  const rows = readings.map((point) => {
    const button = switches[point.series];
    const row = make("div", button.className, make("span", "arm", button.textContent));
    row.append(make("span", "value", point.value.toFixed(4)));
    if (!isAligned) row.append(make("span", "at", label(point)));
    row.classList.toggle("near", point === nearest);
    return row;
  });
  highlight(plot.ownerSVGElement, nearest.series);
  showTip(event, isAligned ? make("strong", "", label(nearest)) : "", ...rows);

  const { y, height } = plot.querySelector(".area").getBBox();
  for (const [name, value] of Object.entries({ x1: nearest.x, x2: nearest.x, y1: y, y2: y + height })) {
    cursor.setAttribute(name, value);
  }
  plot.append(cursor);
}

function clearPointer() {
  tip.hidden = true;
  cursor.remove();
  highlight(document.body, undefined);
}

function onPointer(event) {
  clearPointer();
  const plot = event.target.closest(".plot");
  const key = event.target.closest("nav [data-series], .key");
  if (plot) {
    showCurves(event, plot);
  } else if (event.target.dataset.tip) {
    showTip(event, event.target.dataset.tip);
  } else if (key) {
    highlight(key.ownerSVGElement ?? document.body, key.dataset.series);
  }
}

// In a figure's own file a <title> is the browser's tooltip, which here would come late and on top of ours.
for (const title of document.querySelectorAll(".figure title")) {
  title.parentNode.dataset.tip = title.textContent;
  title.remove();
}
document.body.addEventListener("click", onClick);
document.body.addEventListener("dblclick", onClick);
document.body.addEventListener("pointermove", onPointer);
document.body.addEventListener("pointerleave", clearPointer);
document.addEventListener("scroll", clearPointer, { passive: true });
showHidden();
