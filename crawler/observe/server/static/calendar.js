// The coverage calendar: each day's records, and which section lacks.

import { control, el, heading, legend } from "./dom.js";
import { compact, count, many } from "./format.js";

const STATES = {
  covered: "covered",
  below_threshold: "below its threshold",
  unfinished: "unfinished",
  section_empty: "a section has none",
  no_records: "no records",
};
const STEPS = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -7, ArrowRight: 7 };

const stateOf = (one) => one.reason ?? "covered";

function cell(day, chosen) {
  const attributes = {
    "data-key": day.day, "data-day": day.day, tabindex: day === chosen ? 0 : -1,
    "aria-pressed": String(day === chosen),
    "aria-label": `${day.day}: ${many(day.records, "record")}, ${STATES[stateOf(day)]}`,
  };
  const tag = `button.day.${stateOf(day)}${day.planned ? ".planned" : ""}`;
  return control(tag, "day", day.day, attributes, day.records && compact(day.records));
}

/** A column a week, from Monday down. */
function weeks(days, chosen) {
  const cells = [...Array((new Date(days[0].day).getUTCDay() + 6) % 7).fill(null), ...days];
  return Array.from({ length: Math.ceil(cells.length / 7) }, (_, week) => {
    const own = cells.slice(week * 7, week * 7 + 7);
    const monday = own[0] && new Date(own[0].day);
    const month = monday?.getUTCDate() <= 7 && monday.toLocaleString("en", { month: "short", timeZone: "UTC" });
    return el("div.week", el("small", month), own.map((day) => (day ? cell(day, chosen) : el("span"))));
  });
}

function lacking(planned) {
  const days = Map.groupBy(planned.flatMap((day) => day.sections).filter((one) => !one.records), (one) => one.section);
  return [...days].map(([section, own]) =>
    el("p.worry", `${section} has no records on ${count(own.length)} of this run's ${many(planned.length, "day")}.`));
}

export function coverage(days, chosenDay) {
  if (!days.length) return [];
  const planned = days.filter((day) => day.planned);
  const chosen = days.find((day) => day.day === chosenDay) ?? days.at(-1);
  const covered = planned.filter((day) => !day.reason).length;
  const names = ["", "Mon", "", "Wed", "", "Fri", "", "Sun"].map((name) => el("small", name));
  return [
    heading("Coverage", `${count(covered)} of this run's ${many(planned.length, "day")} covered`),
    el("div.calendar", el("div.week", { "aria-hidden": true }, names),
      el("div.weeks", el("div", { role: "group", "aria-label": "Days. Use the arrow keys" }, weeks(days, chosen)))),
    el("p.aside", Object.entries(STATES).map(([name, text]) => legend(name, text)), legend("planned", "this run")),
    el("div.chosen", { id: "day" },
      el("p", el("b", chosen.day), `: ${many(chosen.records, "record")}`),
      chosen.sections.map((one) => el("p", legend(stateOf(one), el("code", one.section)),
        ` ${many(one.records, "record")}, `,
        one.threshold && `threshold ${count(one.threshold)}, `,
        one.records ? STATES[stateOf(one)] : "to be crawled")),
      chosen.sections.length > 1 && lacking(planned)),
  ];
}

document.addEventListener("keydown", (event) => {
  if (!event.target.dataset?.day || !(event.key in STEPS)) return;
  event.preventDefault();
  const cells = [...document.querySelectorAll("[data-day]")];
  const next = cells[cells.indexOf(event.target) + STEPS[event.key]];
  next?.focus();
  next?.click();
});
