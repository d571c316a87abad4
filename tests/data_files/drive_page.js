// Uses the page of tests/report/browser_test.cpp as a reader would, and replaces it by a list of what went wrong.
// Its 16 arms end at losses of 3, 3.05, 3.1 and so on, after 40K tokens, and are 1 higher half way.
(() => {
  const faults = [];
  const expect = (what, got, wanted) => got === wanted || faults.push(`${what}: ${got}, not ${wanted}`);
  const figure = (name) =>
    [...document.querySelectorAll("figure")].find((one) => one.lastChild.textContent === `figures/${name}.svg`);
  const shownTip = () => document.querySelector("#tip:not([hidden])");
  const isDrawn = (element) => element.getBoundingClientRect().width > 0;

  // Sends the event to whatever lies on top at that place within the element's box.
  function send(type, element, across = 0.5, down = 0.5) {
    element.scrollIntoView({ block: "center" });
    const box = element.getBoundingClientRect();
    const place = { clientX: box.left + across * box.width, clientY: box.top + down * box.height };
    const target = document.elementFromPoint(place.clientX, place.clientY);
    target.dispatchEvent(new PointerEvent(type, { ...place, bubbles: true }));
  }

  try {
    const curves = figure("loss-by-tokens");
    // Two rows of eight arms, each with the whole run and its end.
    const [area, , lowerArea] = curves.querySelectorAll(".plot .area");
    const drawnCurves = () =>
      [area, lowerArea].flatMap((one) => [...one.parentNode.querySelectorAll("[data-values]")]).filter(isDrawn).length;
    expect("curves", drawnCurves(), 16);

    send("pointermove", area, 0.48, 0.99);
    expect("place", shownTip().firstElementChild.textContent, "20K tokens");
    expect("values", shownTip().querySelectorAll(".value").length, 8);
    expect("highest", shownTip().querySelector("div").textContent, "arm74.3500");
    expect("nearest", shownTip().querySelector(".near .value").textContent, "4.0000");
    expect("odd name", shownTip().querySelector(".near .arm").textContent.slice(0, 13), "<\/script><img");
    expect("images", document.images.length, 0);

    send("pointermove", figure("final-loss").querySelector('.mark[data-series="2"] .dot'));
    expect("seed", shownTip().textContent, "arm2, seed 1: 3.1000");
    send("pointermove", figure("lr-sensitivity").querySelector(".cross"));
    expect("diverged trial", shownTip().textContent, "arm1 at 1: diverged");
    send("pointermove", document.querySelector("h1"));
    expect("tip away from figures", shownTip(), null);

    const button = document.querySelector('nav [data-series="15"]');
    send("click", button);
    expect("after a click", drawnCurves(), 15);
    expect("its switch", button.getAttribute("aria-pressed"), "false");
    expect("its bar", isDrawn(figure("cost").querySelector('.mark[data-series="15"] .bar')), false);
    send("pointermove", lowerArea);
    expect("highest left", shownTip().querySelector("div").textContent, "arm144.7000");
    send("click", curves.querySelector('.key[data-series="15"] .area'));
    expect("after a click in the legend", drawnCurves(), 16);
    send("dblclick", button);
    expect("after a double click", drawnCurves(), 1);
    send("click", document.getElementById("show-all"));
    expect("after showing all", drawnCurves(), 16);

    for (const svg of document.querySelectorAll("svg.figure")) {
      const frame = svg.getBoundingClientRect();
      for (const text of svg.querySelectorAll("text")) {
        const box = text.getBoundingClientRect();
        expect(`${text.textContent} is cut off`, box.right > frame.right || box.bottom > frame.bottom, false);
      }
    }
  } catch (error) {
    faults.push(error.stack);
  }
  document.body.textContent = faults.join("\n") || "all is as expected";
})();
