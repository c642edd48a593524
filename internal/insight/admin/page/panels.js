// The panels below the table.

const PANEL_ROWS = 7;
const most = (items) => items.sort((a, b) => b.value - a.value).slice(0, PANEL_ROWS);
const inDatabase = (db) => db > 0 && ` · db ${db}`;

function showClients() {
  const senders = new Map();
  for (const use of state.hits.patterns.flatMap((e) => e.commands)) {
    for (const s of use.clients) {
      const id = senderID(s) + senderName(s);
      if (!senders.has(id)) senders.set(id, { ...s, blocked: 0, rewritten: 0, observed: 0 });
      senders.get(id)[ACTIONS[use.action].group] += s.hits;
    }
  }
  const items = [...senders.values()].sort((a, b) => b.blocked - a.blocked || b.rewritten + b.observed - a.rewritten - a.observed).map((s) => {
    const value = s.blocked + s.rewritten + s.observed;
    return {
      label: h("bdi", senderName(s)), note: h("bdi", [s.library, s.user].filter(Boolean).join(" · ")), value,
      text: [s.blocked > 0 && [h("span.toned", `${tally(s.blocked)} ${groupLabel("blocked")}`), s.blocked < value && " of "], s.blocked < value && tally(value)],
      tone: s.blocked > 0 ? "red" : s.rewritten > 0 ? "amber" : "blue",
    };
  });
  show($("#clients"), heading("Top clients", "by hits"), ranking(items.slice(0, PANEL_ROWS), "None yet. A client that sets CLIENT SETNAME is listed under that name."));
}

function showSamples() {
  show($("#hot"), heading("Hot keys", "sampled, last minute"), ranking(most(state.hits.hot_keys.map((k) => ({
    label: keyName(k.key), note: [k.command, inDatabase(k.db)], value: k.per_second, text: [h("small", `${percent(k.share)} · `), `${compact(k.per_second)}/s`], tone: "teal",
  }))), "No key stands out in the sampled traffic."));
  show($("#misses"), heading("Most missed", "reads of keys that do not exist"), ranking(most(state.hits.miss_patterns.map((m) => ({
    label: keyName(m.pattern), note: [`${percent(m.miss_share)} of reads miss`, inDatabase(m.db)], value: m.per_second, text: `${compact(m.per_second)}/s`, tone: m.miss_share > 0.5 ? "amber" : "blue",
  }))), "No misses in the sampled traffic."));
}

function showCommands() {
  show($("#commands"), heading("Commands", "since the start"), ranking(most(state.stats.commands.map((c) => ({
    label: h("code", c.name), note: c.errors > 0 && plural(c.errors, "error"), value: c.calls, text: tally(c.calls),
  }))), "No command has arrived yet."));
}

function showConnections() {
  const { stats } = state;
  const warn = (count) => h(count > 0 ? "span.toned.amber" : "span", whole(count));
  show($("#connections"), heading("Connections"), facts([
    ["Clients", whole(stats.clients)],
    ...stats.links.map((l) => [`${capital(l.kind)} links${l.reason ? `: ${l.reason}` : ""}`, whole(l.count)]).sort(),
    ["Buffered", size(stats.buffered_bytes)],
    ["Merged reads", `${whole(stats.merged_reads)} (${size(stats.merged_bytes)})`],
    ["Probes", whole(stats.probes)],
    ["Failed probes", warn(stats.failed_probes)],
    ...Object.entries(stats.closed ?? {}).map(([cause, count]) => count > 0 && [`Clients closed: ${cause}`, warn(count)]),
    stats.log_drops > 0 && ["Log lines dropped", warn(stats.log_drops)],
  ]));
}

function showPolicy() {
  const { policy } = state;
  const limits = (r) => [r.max_elements > 0 && `${whole(r.max_elements)} elements`, r.max_bytes > 0 && size(r.max_bytes), r.max_time_ms > 0 && `${r.max_time_ms} ms`].filter(Boolean).join(" or ");
  const tones = { block: "red", log: "blue", off: "grey" };
  const scope = (e) => ["command", "key", "user", "client_name", "cidr", "db"].filter((name) => name in e).map((name) => `${name} ${e[name]}`).join(", ");
  const until = (e) => e.until && (e.expired ? h("small.toned.red", "expired") : h("small", `until ${e.until.slice(0, 16).replace("T", " ")}`));
  const subject = (e) => [keyName(scope(e) || "everything"), h("small", h("bdi", e.reason))];
  const rate = (t) => (t.bytes_per_second ? `${size(t.bytes_per_second)}/s` : t.per_second ? `${t.per_second}/s` : "refused");
  show($("#policy"), heading("Policy in force", `${policy.mode} mode`),
    facts([
      ["A big key is over", `${size(policy.big_string_bytes)} or ${whole(policy.big_elements)} elements`],
      ...policy.rules.map((r) => [h("code", r.name), [h("span.muted", r.commands?.join(", ") ?? (limits(r) && `over ${limits(r)}`)), " ", pill(tones[r.action] ?? "amber", r.action)]]),
    ]),
    policy.throttles.length > 0 && [h("h3", "Throttles"), facts(policy.throttles.map((t) => [subject(t), [pill(t.expired ? "grey" : "amber", rate(t)), until(t)]]))],
    policy.exemptions.length > 0 && [h("h3", "Exemptions"), facts(policy.exemptions.map((e) => [
      subject(e), [h("code", e.rule ?? "all rules"), limits(e) && h("small", `up to ${limits(e)}`), until(e)],
    ]))]);
}

// The draft that is open stays as it was, so that it does not change while it is being copied.
let openDraft = null;

function showDrafts() {
  const drafts = state.hits.throttle_drafts;
  $("#drafts").hidden = drafts.length === 0 && !openDraft;
  const choice = (d, i) => h("button", { type: "button", "data-draft": i, "aria-pressed": String(d.kind === openDraft?.kind && d.name === openDraft.name) },
    keyName(d.name), h("small", `${d.kind}, ${d.seen}`));
  show($("#drafts"), heading("Slow something down", "choose a key or a client for a throttle that halves its load"),
    h("div.drafts", drafts.map(choice)),
    openDraft && h("div.draft", h("pre", `throttles:\n${openDraft.yaml}`), h("button", { type: "button", "data-copy": "" }, "Copy"),
      h("small", "Add it to the config file. The proxy applies it without a restart.")));
}

function onDraftsClick(event) {
  const { draft, copy } = event.target.closest("[data-draft], [data-copy]")?.dataset ?? {};
  if (draft !== undefined) {
    openDraft = state.hits.throttle_drafts[draft];
    showDrafts();
  }
  if (copy !== undefined) {
    // A page that is served over plain HTTP has no clipboard. The selection is then ready for the user's own keys.
    const text = $("#drafts pre");
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent).catch(() => {});
  }
}

function showShards() {
  const [totals, before] = [state.stats.shards ?? {}, recentStart()];
  const names = Object.keys(totals).sort(collator.compare);
  $("#shards").hidden = names.length === 0;
  if (names.length === 0) return;

  // While nothing moves, the totals say more than a row of zeros.
  const lately = names.map((name) => totals[name] - (before?.shards?.[name] ?? 0));
  const live = before && sum(lately) > 0;
  const counts = live ? lately : names.map((name) => totals[name]);
  const mean = sum(counts) / names.length || 1;
  const skew = Math.max(...counts) / mean;
  const tone = (ratio) => (ratio >= 1.5 ? "amber" : "teal");
  show($("#shards"), heading("Shards", live ? "commands lately" : "commands since the start"),
    h("p.summary", pill(tone(skew), `Skew ${rounded(skew)}×`), "The busiest shard against the mean; 1× is even."),
    ranking(names.map((name, i) => {
      const keys = (state.hits?.keys ?? []).filter((e) => e.shard === name && e.kind === "key");
      return {
        label: keyName(name), note: keys.length > 0 && `${plural(keys.length, "big key")}, ${size(sum(keys, (e) => e.bytes))}`, value: counts[i], tone: tone(counts[i] / mean),
        text: [h("small", `${percent(counts[i] / mean / names.length)} · `), live ? `${compact(counts[i] / (state.stats.uptime - before.uptime))}/s` : tally(counts[i])],
      };
    })));
}

function showMirror() {
  const { mirror } = state.stats;
  $("#mirror").hidden = !mirror;
  if (!mirror) return;
  const errorShare = (side) => side.errors / (side.calls || 1);
  const errorCell = (side, other) => (side.calls === 0 ? dash() : h(other && errorShare(side) > errorShare(other) ? "span.toned.red" : "span", percent(errorShare(side))));
  const latencyCell = (side) => (side.calls === 0 ? dash() : delay(side.mean_latency));
  const rows = mirror.commands.toSorted((a, b) => b.mirror.errors - a.mirror.errors || b.primary.calls - a.primary.calls).slice(0, 2 * PANEL_ROWS);
  show($("#mirror"), heading("Mirror", `${mirror.percent}% of keys, ${mirror.traffic === "all" ? "reads and writes" : mirror.traffic}`),
    h("p.summary",
      mirror.connected ? pill("teal", "Connected") : pill("red", "Not connected"), keyName(mirror.address), mirror.problem && h("bdi", mirror.problem),
      h("span", `${tally(mirror.sent)} sent`), h("span", `${size(mirror.queued_bytes)} queued`),
      Object.entries(mirror.drops ?? {}).map(([cause, count]) => count > 0 && pill("amber", `${tally(count)} dropped: ${cause}`))),
    rows.length > 0 && table(
      [["Command"], ...["Primary calls", "Mirror calls", "Primary errors", "Mirror errors", "Primary mean", "Mirror mean"].map((title) => [title, "number"])],
      rows.map((c) => [h("code", c.name), tally(c.primary.calls), tally(c.mirror.calls), errorCell(c.primary), errorCell(c.mirror, c.primary), latencyCell(c.primary), latencyCell(c.mirror)])));
}
