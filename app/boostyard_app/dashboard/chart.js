// A Plotly chart in the page's colours. The legend is ours, since Plotly's needs a mouse.

import { h, update } from "./dom.js";

const SERIES_COLOURS = 6;
const OPTIONS = { displayModeBar: false, showTips: false };
const dark = matchMedia("(prefers-color-scheme: dark)");
let library;

/** It is several megabytes, so only a page with a chart fetches it. */
function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = null;
      reject(new Error("The chart library could not be loaded."));
    };
    const onload = () => resolve(window.Plotly);
    document.head.append(h("script", { src: "static/vendor/plotly.js", onload, onerror }));
  });
  return library;
}

/** Plotly reads tags, links included, in every string that it draws. */
function asText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const colourOf = (at) => `--series-${at % SERIES_COLOURS}`;

export class Chart {
  #title;
  #xTitle;
  #left;
  #series = [];
  #hidden = new Set();
  #cursor = null;
  #legend = h("div", { class: "legend" });
  #plot;

  constructor(title, xTitle, left) {
    this.#title = title;
    this.#xTitle = xTitle;
    this.#left = left;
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

    const resizes = new ResizeObserver(() => this.#isDrawn && this.#render());
    resizes.observe(this.#plot);
    dark.addEventListener("change", () => this.#render(), { signal: left });
    left.addEventListener("abort", () => {
      resizes.disconnect();
      if (this.#isDrawn) Plotly.purge(this.#plot);
    });
  }

  /** Each series is `{name, x, y, summary, shape}`, and `shape` is `line`, `steps` or `dots`. */
  draw(series) {
    this.#series = series;
    return this.#render();
  }

  get #isDrawn() {
    return Boolean(this.#plot.data);
  }

  async #render() {
    update(this.#legend, this.#series.map((series, at) => this.#legendButton(series, at)));
    const plotly = await loadPlotly();
    if (this.#left.aborted) return;
    const traces = this.#series.map((series, at) => this.#trace(series, at));
    await plotly.react(this.#plot, traces, this.#layout(), OPTIONS);
    this.#showCursor();
  }

  #legendButton({ name, summary }, at) {
    const onclick = () => {
      if (!this.#hidden.delete(name)) this.#hidden.add(name);
      this.#render();
    };
    return h(
      "button",
      { type: "button", "aria-pressed": String(!this.#hidden.has(name)), onclick },
      h("i", { style: `background: var(${colourOf(at)})` }),
      h("span", {}, name),
      summary && h("b", {}, summary),
    );
  }

  #trace({ name, x, y, shape }, at) {
    const color = themed(colourOf(at));
    return {
      name: asText(name),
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
    const axis = { gridcolor: themed("--line"), zeroline: false, automargin: true };
    const xs = this.#series[0]?.x ?? [];
    return {
      width: this.#plot.clientWidth,
      height: this.#plot.clientHeight,
      margin: { t: 8, r: 12, b: 40, l: 44 },
      paper_bgcolor: "rgba(0, 0, 0, 0)",
      plot_bgcolor: "rgba(0, 0, 0, 0)",
      font: { family: themed("--sans"), size: 12, color: themed("--muted") },
      showlegend: false,
      uirevision: this.#title, // Keeps the zoom while data arrives.
      hovermode: "x unified",
      hoverlabel: {
        namelength: -1,
        bgcolor: themed("--surface"),
        bordercolor: themed("--edge"),
        font: { color: themed("--text") },
      },
      xaxis: {
        ...axis,
        title: { text: this.#xTitle, standoff: 6, font: { size: 12 } },
        showgrid: false,
        tickformat: ",d",
        dtick: xs.at(-1) - xs[0] > 10 ? undefined : 1, // There is no round 1.5.
        spikecolor: themed("--edge"),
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
