// Numbers, times and addresses as the page writes them.

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => number.toLocaleString("en", { notation: "compact" });
export const many = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rate = (number) =>
  number.toLocaleString("en", { maximumFractionDigits: number < 1 ? 2 : number < 100 ? 1 : 0 });
export const clock = (moment) => new Date(moment).toLocaleTimeString("en-GB");
/** In the reader's time zone. Swedish dates are ISO 8601's. */
export const dated = (moment) => new Date(moment).toLocaleString("sv");
export const breakdown = (counts) =>
  Object.entries(counts).map(([name, amount]) => `${count(amount)} ${name}`).join(", ");
export const assignments = (values) => Object.entries(values).map(([name, value]) => `${name}=${value}`);

/** Only all is 100%, and only none is 0%. */
export function percent(amount, total) {
  if (amount === 0 || amount === total) return amount ? "100%" : "0%";
  return `${Math.min(Math.max(Math.round((1000 * amount) / total) / 10, 0.1), 99.9)}%`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${rate(seconds / 3600)} h`;
  return `${rate(seconds / 86400)} days`;
}

/** The link to one of a crawl's views. */
export function address(crawl, view = "", query = {}) {
  const search = String(new URLSearchParams(query));
  return `#${encodeURIComponent(crawl)}${view && "/"}${view}${search && "?"}${search}`;
}

export function readAddress(hash) {
  const [, name, view, search] = hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)$/s);
  const crawl = new URLSearchParams(`name=${name.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("name");
  return { crawl, view, query: Object.fromEntries(new URLSearchParams(search)) };
}
