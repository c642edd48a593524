// Polling and events.

// Relative, to work under a reverse proxy's prefix; without any credentials in
// the page's address, which fetch would refuse.
const get = (path) => fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });

async function getJSON(path) {
  const response = await get(path);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

// poll calls read and then draw for ever, but not while the page is hidden.
// read may return a longer pause.
async function poll(seconds, read, draw) {
  for (;;) {
    if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    let pause = seconds;
    try {
      pause = (await read()) ?? seconds;
    } catch (error) {
      state.failure = error.message;
    }
    showStatus();
    if (!state.failure) draw();
    await new Promise((resume) => setTimeout(resume, pause * 1000));
  }
}

poll(1, async () => {
  addStats(await getJSON("api/v1/stats"));
  state.failure = "";
}, () => {
  showTiles();
  showCharts();
  showCommands();
  showConnections();
  showShards();
  showMirror();
  if (!$("#keys").firstChild) showKeys();
});

poll(2, async () => {
  [state.hits, state.policy] = await Promise.all([getJSON("api/v1/keys"), getJSON("api/v1/policy")]);
  return state.hits.keys.length > 200 ? 6 : undefined; // full tables are a megabyte or two
}, () => {
  if (!state.hits) return;
  showKeys();
  showClients();
  showSamples();
  showDrafts();
  showPolicy();
  if (state.stats) showTiles();
});

// Each call of readyz reaches Redis.
poll(10, async () => {
  const response = await get("readyz");
  state.problem = response.ok ? "" : (await response.text()).replace(/^not ready: /, "");
  return response.ok ? undefined : 2;
}, () => {});

$("#big-keys").addEventListener("click", onKeysClick);
$("#drafts").addEventListener("click", onDraftsClick);
$("#search").addEventListener("input", (event) => {
  Object.assign(listing, { search: event.target.value, rows: PAGE_ROWS });
  showKeys();
});
for (const card of document.querySelectorAll(".chart")) followPointer(card, showCharts);
addEventListener("resize", showCharts);

const root = document.documentElement;
$("#theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
});
if (localStorage.theme) root.dataset.theme = localStorage.theme;
