// A Plotly chart in the page's colours. The legend is built here from buttons, because Plotly's own
// legend can only be used with a mouse.

import { h, update } from "./dom.js";

const SERIES_COLOURS = 6;
const LOAD_LIMIT_MS = 30_000;
const OPTIONS = { displayModeBar: false, showTips: false };
const darkMode = matchMedia("(prefers-color-scheme: dark)");
let plotlyPromise;

/** Load Plotly on first use. It is several megabytes, so only a page with a chart fetches it. */
function loadPlotly() {
  if (window.Plotly) return window.Plotly;
  plotlyPromise ??= new Promise((resolve, reject) => {
    const onerror = () => {
      clearTimeout(timer);
      plotlyPromise = null;
      reject(new Error("The chart library could not be loaded."));
    };
    const onload = () => {
      clearTimeout(timer);
      resolve(window.Plotly);
    };
    // A script reports no progress, so a load that may only be slow goes on beside the next try.
    const timer = setTimeout(onerror, LOAD_LIMIT_MS);
    document.head.append(h("script", { src: "static/vendor/plotly.js", onload, onerror }));
  });
  return plotlyPromise;
}

/** Escape text for Plotly, which interprets HTML tags, including links, in any string it draws. */
function escapeHtml(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const cssVariable = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const colourOf = (number) => `--series-${number % SERIES_COLOURS}`;
const isDashed = (number) => number >= SERIES_COLOURS;

/** A chart whose values can also be read by keyboard. It is disposed of when `pageSignal` fires. */
export class Chart {
  #title;
  #xTitle;
  #pageSignal;
  #series = [];
  #hidden = new Set();
  #cursor = null;
  #legend = h("div", { class: "legend" });
  #plot;

  constructor(title, xTitle, pageSignal) {
    this.#title = title;
    this.#xTitle = xTitle;
    this.#pageSignal = pageSignal;
    this.#plot = h("div", {
      class: "plot",
      role: "group",
      tabindex: 0,
      "aria-label": `${title} by ${xTitle}. The arrow keys, Home and End read its values.`,
      onkeydown: (event) => this.#moveCursor(event),
      onblur: () => this.#dropCursor(),
    });
    const caption = h("figcaption", {}, h("h3", {}, title), this.#legend);
    this.element = h("figure", {}, caption, this.#plot);

    const resizeObserver = new ResizeObserver(() => this.#isDrawn && this.#render());
    resizeObserver.observe(this.#plot);
    darkMode.addEventListener("change", () => this.#render(), { signal: pageSignal });
    pageSignal.addEventListener("abort", () => {
      resizeObserver.disconnect();
      if (this.#isDrawn) Plotly.purge(this.#plot);
    });
  }

  /**
   * Draw the chart. Each series is `{name, x, y, shape, summary, colour}`. `shape` is `line`,
   * `steps` or `dots`, `summary` is optional text for the legend, and `colour` is a number that is
   * by default the series' position.
   */
  draw(series) {
    this.#series = series.map((each, colour) => ({ colour, ...each }));
    return this.#render();
  }

  get #isDrawn() {
    return Boolean(this.#plot.data);
  }

  /** The positions that the keyboard's cursor moves through. */
  get #longestX() {
    return this.#series.reduce((longest, { x }) => (x.length > longest.length ? x : longest), []);
  }

  async #render() {
    update(
      this.#legend,
      this.#series.map((series) => this.#legendButton(series)),
    );
    const plotly = await loadPlotly();
    if (this.#pageSignal.aborted) return;
    const traces = this.#series.map((series) => this.#trace(series));
    await plotly.react(this.#plot, traces, this.#layout(), OPTIONS);
    this.#showCursor();
  }

  #legendButton({ name, summary, colour }) {
    const onclick = () => {
      if (!this.#hidden.delete(name)) this.#hidden.add(name);
      this.#render();
    };
    return h(
      "button",
      { type: "button", "aria-pressed": String(!this.#hidden.has(name)), onclick },
      h("i", { class: isDashed(colour) && "hollow", style: `color: var(${colourOf(colour)})` }),
      h("span", {}, name),
      summary && h("b", {}, summary),
    );
  }

  #trace({ name, x, y, shape, colour }) {
    const color = cssVariable(colourOf(colour));
    return {
      name: escapeHtml(name),
      x,
      y,
      visible: !this.#hidden.has(name),
      mode: shape === "dots" || x.length === 1 ? "markers" : "lines",
      line: {
        color,
        width: 2,
        shape: shape === "steps" ? "hv" : "linear",
        dash: isDashed(colour) ? "dash" : "solid",
      },
      marker: { color, size: 8 },
      connectgaps: true,
      yhoverformat: ".5~g",
    };
  }

  #layout() {
    const axis = { gridcolor: cssVariable("--line"), zeroline: false, automargin: true };
    const xs = this.#longestX;
    return {
      width: this.#plot.clientWidth,
      height: this.#plot.clientHeight,
      margin: { t: 8, r: 12, b: 40, l: 44 },
      paper_bgcolor: "rgba(0, 0, 0, 0)",
      plot_bgcolor: "rgba(0, 0, 0, 0)",
      font: { family: cssVariable("--sans"), size: 12, color: cssVariable("--muted") },
      showlegend: false,
      uirevision: this.#title, // A constant value keeps the user's zoom when new data arrives.
      hovermode: "x unified",
      hoverlabel: {
        namelength: -1,
        bgcolor: cssVariable("--surface"),
        bordercolor: cssVariable("--edge"),
        font: { color: cssVariable("--text") },
      },
      xaxis: {
        ...axis,
        title: { text: this.#xTitle, standoff: 6, font: { size: 12 } },
        showgrid: false,
        tickformat: ",d",
        dtick: xs.at(-1) - xs[0] > 10 ? undefined : 1, // Avoid ticks such as round 1.5.
        spikecolor: cssVariable("--edge"),
        spikethickness: -1,
      },
      yaxis: { ...axis, nticks: 8, ticklabelstandoff: 6 },
    };
  }

  #moveCursor(event) {
    const last = this.#longestX.length - 1;
    const from = this.#cursor ?? last + 1;
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: last }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#cursor = Math.max(0, Math.min(last, to));
    this.#showCursor();
  }

  #showCursor() {
    const xval = this.#longestX[this.#cursor];
    if (xval !== undefined && this.#isDrawn) Plotly.Fx.hover(this.#plot, { xval });
  }

  #dropCursor() {
    this.#cursor = null;
    if (this.#isDrawn) Plotly.Fx.unhover(this.#plot);
  }
}
