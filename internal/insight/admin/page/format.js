// Numbers, sizes and times as text.

const sum = (list, pick = (x) => x) => list.reduce((total, x) => total + pick(x), 0);
const whole = (n) => Math.round(n).toLocaleString("en-US");
const rounded = (n) => String(Math.abs(n) >= 100 ? Math.round(n) : Number(n.toPrecision(Math.abs(n) >= 1 ? 3 : 2)));
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${Number((share * 100).toFixed(share < 0.1 ? 1 : 0))}%`);

function scaled(n, step, units) {
  let i = 0;
  for (; Math.abs(n) >= step - 0.5 && i < units.length - 1; i++) n /= step;
  return rounded(n) + units[i];
}

const compact = (n) => scaled(n, 1000, ["", "k", "M", "G", "T"]);
const tally = (n) => (n < 1e6 ? whole(n) : compact(n));
const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const delay = (seconds) => (seconds === 0 ? "0" : scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]));

function period(seconds) {
  for (const [length, unit] of [[86400, "d"], [3600, "h"], [60, "min"]]) {
    if (seconds >= 2 * length) return `${whole(Math.floor(seconds / length))} ${unit}`;
  }
  return `${Math.max(Math.round(seconds), 0)} s`;
}

// The gravest first. A group joins an action with its form in observe mode.
const ACTIONS = {
  blocked: { label: "blocked", group: "blocked", tone: "red" },
  would_block: { label: "would block", group: "blocked", tone: "red" },
  rewritten: { label: "rewritten", group: "rewritten", tone: "amber" },
  would_rewrite: { label: "would rewrite", group: "rewritten", tone: "amber" },
  delayed: { label: "delayed", group: "observed", tone: "amber" },
  would_delay: { label: "would delay", group: "observed", tone: "amber" },
  observed: { label: "observed", group: "observed", tone: "blue" },
};
