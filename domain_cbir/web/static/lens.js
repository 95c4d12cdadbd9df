// Zooms and pans several panes together.

import { bindKeys } from "./keys.js";
import { clamp } from "./pane.js";

const MOST_ZOOM = 16;
const SIDES = [512, 1024, 2048];

export class Lens {
  zoom = 1;
  centre = [0.5, 0.5];

  /**
   * `redraw` is called when `side` changes.
   * `scrolls(pane)` says whether the wheel has another use there, and then it zooms only with Ctrl.
   */
  constructor(panes, redraw, scrolls = () => false) {
    Object.assign(this, { panes, redraw });
    for (const pane of panes) {
      pane.element.addEventListener("wheel", (event) => this.#wheel(pane, event, scrolls(pane)), {
        passive: false,
      });
      pane.element.addEventListener("pointerdown", (event) => this.#drag(pane, event));
    }
    const zoomBy = { "+": 1.5, "-": 1 / 1.5, 0: 0 };
    for (const [key, factor] of Object.entries(zoomBy)) {
      document.querySelector(`[data-key="${key}"]`).addEventListener("click", () => this.zoomBy(factor));
    }
    const pan = (across, down) => () => this.#moveBy([across / this.zoom, down / this.zoom]);
    bindKeys({
      "Shift+ArrowLeft": pan(-0.2, 0),
      "Shift+ArrowRight": pan(0.2, 0),
      "Shift+ArrowUp": pan(0, -0.2),
      "Shift+ArrowDown": pan(0, 0.2),
    });
  }

  /** The size of picture that the screen can show at this zoom. Smaller ones scroll faster. */
  get side() {
    const pixels = this.panes[0].element.clientWidth * devicePixelRatio * this.zoom;
    return SIDES.find((side) => side >= 0.9 * pixels) ?? SIDES.at(-1);
  }

  /** The point `about` stays where it is. */
  zoomBy(factor, about = this.centre) {
    const { zoom: before, side } = this;
    this.zoom = clamp(before * factor, 1, MOST_ZOOM);
    this.#moveBy(about.map((value, axis) => (value - this.centre[axis]) * (1 - before / this.zoom)));
    if (this.side !== side) this.redraw();
  }

  #wheel(pane, event, scrolls) {
    event.preventDefault();
    if (event.ctrlKey || !scrolls)
      this.zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 150), pane.pointOf(event));
  }

  #drag(pane, start) {
    if (pane.element.classList.contains("drawable") && !start.shiftKey && start.button === 0) return;
    let last = start;
    pane.follow(start, (event) => {
      const { width, height } = pane.stage.getBoundingClientRect();
      this.#moveBy([(last.clientX - event.clientX) / width, (last.clientY - event.clientY) / height]);
      last = event;
    });
  }

  #moveBy(steps) {
    const margin = 0.5 / this.zoom;
    this.centre = this.centre.map((value, axis) => clamp(value + steps[axis], margin, 1 - margin));
    const [across, down] = this.centre.map((value) => `${100 * (0.5 - value)}%`);
    for (const { element, stage } of this.panes) {
      element.classList.toggle("zoomed", this.zoom > 1);
      stage.style.setProperty("--zoom", this.zoom);
      stage.style.transform = `scale(${this.zoom}) translate(${across}, ${down})`;
    }
  }
}
