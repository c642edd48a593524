// The proxy's counters over time: the header, the tiles and the charts. The
// proxy keeps no history, so it starts when the page opens.

const HISTORY_SECONDS = 300;
const RECENT_SECONDS = 10;

const state = {
  stats: null, // the latest of each endpoint
  hits: null,
  policy: null,
  recent: [], // the stats of the last few seconds
  points: [], // rates between each two
  problem: "", // why Redis is not ready
  failure: "", // why the proxy does not answer
};

const calls = (stats) => sum(stats.commands, (c) => c.calls);
const errors = (stats) => sum(stats.commands, (c) => c.errors);
const hitCount = (stats, group) => sum(stats.hits, (t) => (ACTIONS[t.action].group === group ? t.hits : 0));

function addStats(stats) {
  const before = state.stats;
  if (before && stats.uptime <= before.uptime) {
    state.recent = []; // the proxy has restarted
    state.points = [];
  } else if (before) {
    const point = rates(before, stats);
    const earlier = state.points.length > 0 ? state.points : [{ ...point, time: before.uptime }];
    state.points = [...earlier, point].filter((p) => p.time >= stats.uptime - HISTORY_SECONDS);
  }
  state.recent = [...state.recent, stats].filter((s) => s.uptime >= stats.uptime - RECENT_SECONDS);
  state.stats = stats;
}

// rates covers the time between two readings; with no first one, since the start.
function rates(before, after) {
  const rate = (count) => Math.max(count(after) - (before ? count(before) : 0), 0) / (after.uptime - (before?.uptime ?? 0));
  const latencies = after.latency.map((count, i) => count - (before?.latency[i] ?? 0));
  return {
    time: after.uptime,
    commands: rate(calls),
    errors: rate(errors),
    replyBytes: rate((s) => s.reply_bytes),
    mergedReads: rate((s) => s.merged_reads),
    mergedBytes: rate((s) => s.merged_bytes),
    failedProbes: rate((s) => s.failed_probes),
    blocked: rate((s) => hitCount(s, "blocked")),
    rewritten: rate((s) => hitCount(s, "rewritten")),
    observed: rate((s) => hitCount(s, "observed")),
    p50: quantile(latencies, after.latency_bounds, 0.5),
    p99: quantile(latencies, after.latency_bounds, 0.99),
  };
}

function quantile(counts, bounds, q) {
  let rank = q * sum(counts);
  for (const [i, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      const low = bounds[i - 1] ?? 0;
      return low + (((bounds[i] ?? low) - low) * rank) / count;
    }
    rank -= count;
  }
  return undefined;
}

const recentStart = () => (state.recent.length > 1 ? state.recent[0] : null);
const observing = () => (state.stats ?? state.policy)?.mode === "observe";
const groupLabel = (group) => (observing() && { blocked: "would block", rewritten: "would rewrite" }[group]) || group;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const firstFew = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

function showStatus() {
  const { stats, problem, failure } = state;
  const notice = (tone, title, text) => h(`p.notice.${tone}`, h("b", title), " ", text);
  document.body.classList.toggle("stale", Boolean(failure));
  show($("#notices"),
    failure && notice("red", "The proxy does not answer.", `${failure}. Trying again; the figures below are old.`),
    !failure && problem && notice("red", "Redis is not ready.", problem),
    !failure && stats && rates(recentStart(), stats).failedProbes > 0 && recentStart() &&
      notice("amber", "Size probes are failing.", "Their commands go through unguarded. The log gives the cause."),
    !failure && stats?.lazyfree && notice("amber", "Lazyfree settings are off.", [
      "A big key that is overwritten or expires can stall Redis. Run ", h("code", "respguard check --fix"),
      ` to turn on ${stats.lazyfree.off.join(", ")} on ${firstFew(stats.lazyfree.nodes)}.`]));
  if (!stats) return;
  show($("#status"),
    observing() ? pill("amber", "Observing: nothing is refused") : pill("blue", "Enforcing"),
    h(`span.pill.dot.${failure ? "grey" : problem ? "red" : "teal"}`, failure ? "Unknown" : problem ? "Redis not ready" : "Redis ready"),
    h("span.muted", keyName(stats.upstream)));
  show($("#process"), `${stats.version} · up ${period(stats.uptime)}`);
}

function showTiles() {
  const { stats, hits } = state;
  const now = rates(recentStart(), stats);
  const tile = (id, title, value, note, tone = "") => h(`div.card.tile.${tone}`, { id }, h("h3", title), h("b", value), h("small", note));
  const guardTile = (group) => {
    const count = hitCount(stats, group);
    const note = now[group] > 0 ? `${compact(now[group] * 60)} a minute` : count > 0 ? "none lately" : "since the start";
    return tile(`tile-${group}`, capital(groupLabel(group)), tally(count), note, count > 0 ? ACTIONS[group].tone : "");
  };
  const realKeys = (entries = []) => entries.filter((e) => e.kind === "key").length;
  show($("#tiles"),
    tile("tile-commands", "Commands/s", compact(now.commands), `${size(now.replyBytes)}/s of replies`),
    tile("tile-latency", "Latency, p99", now.p99 ? delay(now.p99) : "–", now.p50 ? `median ${delay(now.p50)}` : "no replies lately"),
    guardTile("blocked"),
    guardTile("rewritten"),
    stats.merged_reads > 0 && tile("tile-merged", "Merged reads/s", compact(now.mergedReads), `Redis is spared ${size(now.mergedBytes)}/s`),
    tile("tile-keys", "Big keys listed", whole(realKeys(hits?.keys)), `in ${plural(realKeys(hits?.patterns), "pattern")}`),
    tile("tile-clients", "Clients", whole(stats.clients), `on ${plural(sum(stats.links, (l) => l.count), "link")} to Redis`));
}

function showCharts() {
  if (!state.stats) return;
  const line = (field, tone, label = field) => ({ field, tone, label });
  timeChart($("#traffic"), state.points, { series: [line("commands", "blue"), line("errors", "red")], format: compact, least: 10 });
  timeChart($("#latency"), state.points, { series: [line("p50", "teal"), line("p99", "blue")], format: delay, least: 0.0002 });
  timeChart($("#guards"), state.points, {
    series: ["blocked", "rewritten", "observed"].map((group) => line(group, ACTIONS[group].tone, groupLabel(group))),
    format: (rate) => compact(Number(rate.toFixed(1))), least: 2,
  });
  sizeChart($("#sizes"), state.stats.reply_sizes, state.policy?.big_string_bytes ?? Infinity);
}
