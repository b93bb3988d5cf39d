// A Plotly chart in the page's colours. The legend is built here from buttons, because Plotly's own
// legend can only be used with a mouse.

import { h, update } from "./dom.js";

const SERIES_COLOURS = 6;
const OPTIONS = { displayModeBar: false, showTips: false };
const darkMode = matchMedia("(prefers-color-scheme: dark)");
let plotlyPromise;

/** Load Plotly on first use. It is several megabytes, so only a page with a chart fetches it. */
function loadPlotly() {
  plotlyPromise ??= new Promise((resolve, reject) => {
    const onerror = () => {
      plotlyPromise = null;
      reject(new Error("The chart library could not be loaded."));
    };
    const onload = () => resolve(window.Plotly);
    document.head.append(h("script", { src: "static/vendor/plotly.js", onload, onerror }));
  });
  return plotlyPromise;
}

/** Escape text for Plotly, which interprets HTML tags, including links, in any string it draws. */
function escapeHtml(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const cssVariable = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const colourOf = (index) => `--series-${index % SERIES_COLOURS}`;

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
   * Draw the chart. Each series is `{name, x, y, summary, shape}`, where `summary` is optional text
   * for the legend and `shape` is `line`, `steps` or `dots`.
   */
  draw(series) {
    this.#series = series;
    return this.#render();
  }

  get #isDrawn() {
    return Boolean(this.#plot.data);
  }

  async #render() {
    update(this.#legend, this.#series.map((series, index) => this.#legendButton(series, index)));
    const plotly = await loadPlotly();
    if (this.#pageSignal.aborted) return;
    const traces = this.#series.map((series, index) => this.#trace(series, index));
    await plotly.react(this.#plot, traces, this.#layout(), OPTIONS);
    this.#showCursor();
  }

  #legendButton({ name, summary }, index) {
    const onclick = () => {
      if (!this.#hidden.delete(name)) this.#hidden.add(name);
      this.#render();
    };
    return h(
      "button",
      { type: "button", "aria-pressed": String(!this.#hidden.has(name)), onclick },
      h("i", { style: `background: var(${colourOf(index)})` }),
      h("span", {}, name),
      summary && h("b", {}, summary),
    );
  }

  #trace({ name, x, y, shape }, index) {
    const color = cssVariable(colourOf(index));
    return {
      name: escapeHtml(name),
      x,
      y,
      visible: !this.#hidden.has(name),
      mode: shape === "dots" || x.length === 1 ? "markers" : "lines",
      line: { color, width: 2, shape: shape === "steps" ? "hv" : "linear" },
      marker: { color, size: 8 },
      connectgaps: true,
      yhoverformat: ".5~g",
    };
  }

  #layout() {
    const axis = { gridcolor: cssVariable("--line"), zeroline: false, automargin: true };
    const xs = this.#series[0]?.x ?? [];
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
    const last = this.#series[0].x.length - 1;
    const from = this.#cursor ?? last + 1;
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: last }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#cursor = Math.max(0, Math.min(last, to));
    this.#showCursor();
  }

  #showCursor() {
    const xval = this.#series[0]?.x[this.#cursor];
    if (xval !== undefined && this.#isDrawn) Plotly.Fx.hover(this.#plot, { xval });
  }

  #dropCursor() {
    this.#cursor = null;
    if (this.#isDrawn) Plotly.Fx.unhover(this.#plot);
  }
}
