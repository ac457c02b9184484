// The progress bar, the rate charts and the coverage calendar.

import { clock, count, el, rate, svg } from "./dom.js";

/** `parts` are [class, amount]. */
export function bar(parts) {
  const total = parts.reduce((sum, [, amount]) => sum + amount, 0) || 1;
  let x = 0;
  const boxes = parts.map(([name, amount]) => {
    const width = (100 * amount) / total;
    x += width;
    return svg(`rect.${name}`, { x: `${x - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg.bar", { "aria-hidden": true }, boxes);
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 0.9999);
}

/** `names` are the keys of `points` to draw, each a rate. */
export function chart(points, names, width) {
  if (points.length < 2) return el("p.blank", "The chart fills while the server runs.");
  const [height, left, top, bottom] = [140, 38, 8, 20];
  const highest = roundUp(Math.max(...points.flatMap((p) => names.map((name) => p[name]))) || 1);
  const [first, last] = [points[0].at, points.at(-1).at];
  const x = (at) => left + ((at - first) / (last - first)) * (width - left);
  const y = (value) => top + (1 - value / highest) * (height - top - bottom);
  const grid = [0, highest / 2, highest].map((value) => [
    svg("line.grid", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, rate(value)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, index) => {
    const at = first + ((last - first) * index) / 2;
    return svg("text", { x: x(at), y: height - 3, "text-anchor": anchor }, clock(at * 1000));
  });
  const lines = names.map((name) => {
    const path = points.map((p) => `${x(p.at).toFixed(1)},${y(p[name]).toFixed(1)}`).join(" ");
    return svg(
      `g.${name}`,
      svg("polygon", { points: `${left},${y(0)} ${path} ${width},${y(0)}` }),
      svg("polyline", { points: path }),
    );
  });
  const label = `${names.join(" and ")} a second`;
  return svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    grid, times, lines);
}

export const DAY_STATES = {
  covered: "covered",
  below_threshold: "below its threshold",
  unfinished: "unfinished",
  no_records: "no records",
};

/** A column a week, from Monday down. */
export function calendar(days) {
  const [step, left, top] = [19, 30, 16];
  const offset = (new Date(days[0].day).getUTCDay() + 6) % 7;
  const weeks = Math.ceil((days.length + offset) / 7);
  const cells = days.map((day, index) => {
    const [week, weekday] = [Math.floor((index + offset) / 7), (index + offset) % 7];
    const [date, state, x] = [new Date(day.day), day.reason ?? "covered", left + week * step];
    const month = date.toLocaleString("en", { month: "short", timeZone: "UTC" });
    const text = `${day.day}: ${count(day.records)} records, threshold ${count(day.threshold)}, `;
    return [
      !weekday && date.getUTCDate() <= 7 && week < weeks - 1 && svg("text", { x, y: 10 }, month),
      svg(
        `rect.${state}${day.planned ? ".planned" : ""}`,
        { x, y: top + weekday * step, width: step - 4, height: step - 4, rx: 3, "data-day": day.day },
        svg("title", text + DAY_STATES[state]),
      ),
    ];
  });
  const names = ["Mon", "Wed", "Fri", "Sun"].map((name, index) =>
    svg("text", { x: 0, y: top + 2 * index * step + 11 }, name));
  return svg("svg.days", { viewBox: `0 0 ${left + weeks * step} ${top + 7 * step}` }, names, cells);
}
