// The table of big keys.

const PAGE_ROWS = 25;
const listing = { view: "keys", filter: "all", search: "", sort: "actions", descending: true, rows: PAGE_ROWS, open: new Set() };

const entryID = (e) => `${listing.view} ${e.kind} ${e.db} ${e.first_seen} ${e.key}`;
const groupHits = (e, group) => sum(Object.entries(e.actions), ([action, n]) => (ACTIONS[action].group === group ? n : 0));
const topSender = (e) => e.commands[0]?.clients[0];
const senderName = (s) => s.name || s.addresses[0]?.host || "unknown";
const secondsSince = (time) => (Date.parse(state.hits.time) - Date.parse(time)) / 1000;
const growthRate = ({ growth }) => (growth ? (60 * (growth.elements || growth.bytes)) / growth.seconds : 0);
const ranFor = (ms) => `ran ${whole(Math.round(ms))} ms`;
const isWait = (use) => use.rule === "throttle";
const duration = (use) => (isWait(use) ? `up to ${whole(Math.ceil(use.duration_ms))} ms` : ranFor(use.duration_ms));
const dash = () => h("span.muted", "–");

// Each column has a value to sort by, which may be a list, and a cell.
const COLUMNS = {
  name: { title: "Key", value: (e) => e.key, cell: nameCell },
  type: { title: "Type", value: (e) => e.type, cell: typeCell },
  size: { title: "Size", number: true, value: (e) => [e.bytes, e.elements], cell: sizeCell },
  growth: { title: "Growth", number: true, value: growthRate, cell: growthCell },
  ttl: { title: "TTL", number: true, value: (e) => (e.ttl_ms === -1 ? Infinity : e.ttl_ms ?? -1), cell: ttlCell },
  actions: { title: "Hits", value: (e) => ["blocked", "rewritten", "observed"].map((group) => groupHits(e, group)), cell: actionsCell },
  sender: { title: "Top client", value: (e) => senderName(topSender(e)), cell: senderCell },
  served: { title: "Served", number: true, value: (e) => e.bytes_served, cell: (e) => (e.bytes_served ? size(e.bytes_served) : dash()) },
  seen: { title: "Last hit", number: true, value: (e) => Date.parse(e.last_seen), cell: (e) => `${period(secondsSince(e.last_seen))} ago` },
};

function nameCell(e) {
  const open = listing.open.has(entryID(e));
  const name = e.kind === "glob" || e.kind === "command" || e.kind === "script" && e.key === "" ? `${e.commands[0].command} ${e.key}` : e.key + (e.cut ? "…" : "");
  return [h("button", { type: "button", "aria-expanded": String(open) }, keyName(name)), !open && e.advice[0] && h("small", e.advice[0])];
}

function typeCell(e) {
  const notes = [e.json && "JSON", e.db > 0 && `db ${e.db}`].filter(Boolean);
  return [e.kind === "script" ? "script" : e.type || dash(), notes.length > 0 && h("small", notes.join(", "))];
}

function sizeCell(e) {
  const slowest = Math.max(...e.commands.map((use) => (isWait(use) ? 0 : use.duration_ms ?? 0)));
  const [first, second] = [e.bytes > 0 && size(e.bytes), e.elements > 0 && `${tally(e.elements)} elements`, slowest > 0 && ranFor(slowest)].filter(Boolean);
  return [first ?? dash(), second && h("small", second)];
}

function growthCell(e) {
  const rate = growthRate(e);
  if (rate === 0) return dash();
  const text = `${rate > 0 ? "+" : "−"}${(e.growth.elements ? compact : size)(Math.abs(rate))}/min`;
  return e.growth.only_grows ? [h("span.toned.amber", text), h("small", "only grows")] : text;
}

function ttlCell(e) {
  if (e.gone) return h("span.muted", "gone");
  if (e.ttl_ms === null) return dash();
  return e.ttl_ms < 0 ? h("span.toned.amber", "none") : period(e.ttl_ms / 1000);
}

function actionsCell(e) {
  return h("div.pills", Object.entries(ACTIONS).map(([action, { label, tone }]) => e.actions[action] > 0 && pill(tone, `${tally(e.actions[action])} ${label}`)));
}

function senderCell(e) {
  const others = new Set(e.commands.flatMap((use) => use.clients.map(senderID))).size - 1;
  return [h("span", h("bdi", senderName(topSender(e)))), h("small", e.commands[0].command, others > 0 && `, +${plural(others, "client")}`)];
}

const senderID = (s) => JSON.stringify([s.name, s.library, s.user, s.origin]);

function details(e) {
  const about = [
    `Database ${e.db}`, e.shard && `shard ${e.shard}`, e.pattern !== e.key && `pattern ${e.pattern}`,
    `${size(e.bytes_served)} served`, `first hit ${period(secondsSince(e.first_seen))} ago`, `last ${period(secondsSince(e.last_seen))} ago`,
  ];
  const rows = e.commands.flatMap((use) => {
    const notes = [use.rule, use.duration_ms && duration(use), use.script_key && `on ${use.script_key}`].filter(Boolean);
    const what = () => [[h("code", use.command), h("small", h("bdi", notes.join(", ")))], pill(ACTIONS[use.action].tone, ACTIONS[use.action].label)];
    const unlisted = use.hits - sum(use.clients, (s) => s.hits);
    return [
      ...use.clients.map((s) => [
        ...what(), [s.name ? h("bdi", s.name) : h("span.muted", "no name"), h("small", h("bdi", s.library))],
        s.user ? h("bdi", s.user) : dash(), [...s.addresses.map((a) => h("div", a.host)), s.origin && h("small", s.origin)], whole(s.hits),
      ]),
      ...(unlisted > 0 ? [[...what(), h("span.muted", "others"), "", "", whole(unlisted)]] : []),
    ];
  });
  return h("tr.details", h("td", { colspan: Object.keys(COLUMNS).length }, h("div.columns",
    h("div", e.advice.length > 0 && [h("h3", "What to do"), h("ul", e.advice.map((line) => h("li", line)))], h("small", h("bdi", about.filter(Boolean).join(" · ")))),
    table([["Command"], ["Action"], ["Client"], ["User"], ["From"], ["Hits", "number"]], rows))));
}

function searchText(e) {
  const uses = e.commands.map((use) => [use.command, use.rule, use.script_key, use.clients.map((s) => [s.name, s.library, s.user, s.addresses.map((a) => a.host)])]);
  return [e.key, e.pattern, e.type, e.shard, uses].flat(Infinity).join("\n").toLowerCase();
}

const collator = new Intl.Collator("en", { numeric: true });

function compare(a, b) {
  if (Array.isArray(a)) return a.map((value, i) => compare(value, b[i])).find(Boolean) ?? 0;
  return typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b);
}

function listedEntries() {
  const words = listing.search.toLowerCase().split(/\s+/).filter(Boolean);
  const { value } = COLUMNS[listing.sort];
  return state.hits[listing.view]
    .filter((e) => listing.filter === "all" || groupHits(e, listing.filter) > 0)
    .filter((e) => words.every((word) => searchText(e).includes(word)))
    .map((e) => [value(e), e])
    .sort(([a], [b]) => compare(a, b) * (listing.descending ? -1 : 1))
    .map(([, e]) => e);
}

function emptyState() {
  const { policy } = state;
  const limits = policy ? `a string over ${size(policy.big_string_bytes)}, or a collection of over ${whole(policy.big_elements)} elements` : "a big key";
  return h("div.empty",
    h("b", "No big keys seen yet"),
    h("p", `A key is listed, with the client that sent the command, as soon as traffic through this proxy shows ${limits}.`),
    calls(state.stats) === 0 && h("p", "No command has arrived so far. Point an application at ", keyName(state.stats.listen.join(" or ")), "."),
    h("pre", h("span.muted", "# Find the big keys that nobody has touched\n"), `respguard scan ${state.stats.upstream}`));
}

function showKeys() {
  if (!state.hits || !state.stats) return;
  const choice = (setting, value, label) => h("button", { type: "button", "data-setting": setting, "data-value": value, "aria-pressed": String(listing[setting] === value) }, label);
  show($("#filter"), ["all", "blocked", "rewritten", "observed"].map((group) => choice("filter", group, capital(groupLabel(group)))));
  show($("#view"), choice("view", "keys", "Keys"), choice("view", "patterns", "Patterns"));

  const [entries, total] = [listedEntries(), state.hits[listing.view].length];
  show($("#key-count"), total > 0 && (entries.length < total ? `${whole(entries.length)} of ${whole(total)}` : whole(total)), state.hits.redacted && " · names are reduced to patterns");
  if (total === 0) return show($("#keys"), emptyState());
  if (entries.length === 0) return show($("#keys"), h("div.empty", h("b", "Nothing matches"), h("p", "Try fewer words, or another action.")));

  const columns = Object.entries(COLUMNS).map(([id, column]) => ({ id, classes: `${id}.${column.number ? "number" : ""}`, ...column }));
  const header = ({ id, classes, title }) => h(`th.${classes}`, { "aria-sort": listing.sort === id && (listing.descending ? "descending" : "ascending") },
    h("button", { type: "button", "data-sort": id }, id === "name" && listing.view === "patterns" ? "Pattern" : title));
  const row = (e) => {
    const open = listing.open.has(entryID(e));
    return [h(`tr.entry.${open ? "open" : ""}`, { "data-entry": entryID(e) }, columns.map((c) => h(`td.${c.classes}`, { "data-label": c.title }, c.cell(e)))), open && details(e)];
  };
  return show($("#keys"),
    h("table.keys", h("thead", h("tr", columns.map(header))), h("tbody", entries.slice(0, listing.rows).map(row))),
    entries.length > listing.rows && h("button.more", { type: "button", "data-more": "" }, `Show more (${whole(entries.length - listing.rows)} left)`));
}

function onKeysClick(event) {
  const { setting, value, sort, entry, more } = event.target.closest("[data-setting], [data-sort], [data-entry], [data-more]")?.dataset ?? {};
  if (setting) Object.assign(listing, { [setting]: value, rows: PAGE_ROWS });
  if (sort) Object.assign(listing, { sort, descending: sort === listing.sort ? !listing.descending : !["name", "type", "sender"].includes(sort) });
  if (more !== undefined) listing.rows += 4 * PAGE_ROWS;
  if (entry && getSelection().isCollapsed && !listing.open.delete(entry)) listing.open.add(entry);
  showKeys();
}
