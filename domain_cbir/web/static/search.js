// The page of a search: asks the server for hits, and asks again at each region, mark or option.

import { Comparison } from "./comparison.js";
import { bindKeys } from "./keys.js";
import { RegionTool } from "./region.js";
import { complain, post } from "./server.js";

const HITS = 20;
const byId = (id) => document.getElementById(id);
const answer = byId("answer");
const asked = JSON.parse(byId("search").dataset.asked);
const comparison = new Comparison(byId("search").dataset);

// The session is in the address, so that a reload or a bookmark keeps the marks.
// The menu of an upload's queries leads to addresses without one, so the tab remembers those too.
let session = new URLSearchParams(location.search).get("session") ?? sessionStorage.getItem(location.pathname);
let count = HITS;
let running = null;
let failed = {}; // the last search that failed, whose marks were not stored

const rows = () => [...answer.querySelectorAll("[data-hit]")];
const current = () => answer.querySelector("[aria-current]");
const hitOf = (row) => (row ? JSON.parse(row.dataset.hit) : null);
const isBusy = () => answer.ariaBusy === "true";

function question(marks) {
  const options = new FormData(byId("options"));
  const [, key, value] = options.get("where").match(/^(.*?)=(.*)$/s) ?? [];
  const region = comparison.region;
  return {
    ...asked,
    k: count,
    where: key ? { [key]: value } : {},
    profile: options.get("profile") || null,
    same_group: options.has("same_group"),
    ...(region ? { frames: [region.frame, region.frame], outline: region.outline } : { session, ...marks }),
  };
}

/** `pick` chooses the row to show among the new ones. */
async function search({ marks = {}, pick = (found) => found[0] } = {}) {
  running?.abort();
  const { signal } = (running = new AbortController());
  answer.ariaBusy = true;
  complain("");
  showHint();
  try {
    showHits(await (await post("/hits", question(marks), signal)).text(), pick);
  } catch (error) {
    if (signal.aborted) return;
    failed = { marks, pick };
    showFailure(error.message);
  }
  answer.ariaBusy = false;
  showHint();
}

function showHits(html, pick) {
  const hadFocus = answer.contains(document.activeElement);
  const scrolled = answer.querySelector(".hits")?.scrollTop ?? 0;
  answer.innerHTML = html; // the server has escaped it
  answer.querySelector(".hits")?.scrollTo(0, scrolled);
  choose(pick(rows()) ?? rows()[0], hadFocus);
}

function showFailure(message) {
  answer.replaceChildren(byId("failure").content.cloneNode(true));
  answer.querySelector("p").textContent = message;
  choose(null);
}

function choose(row, focus = false) {
  current()?.removeAttribute("aria-current");
  row?.setAttribute("aria-current", "true");
  row?.scrollIntoView({ block: "nearest" });
  if (focus) row?.querySelector("button").focus();
  for (const id of ["hit-caption", "hit-about", "hit-facts"]) {
    byId(id).replaceChildren(row?.querySelector(`[data-for=${id}]`).content.cloneNode(true) ?? "");
  }
  comparison.compareWith(hitOf(row));
}

function move(step) {
  const row = rows()[rows().indexOf(current()) + step];
  if (row) choose(row, true);
}

/** The list is ranked anew, and the best hit that has no mark yet is shown. */
function mark(row, verdict) {
  if (!row || isBusy()) return;
  if (comparison.region) return complain("Marks are on whole items. Clear the region first.");
  if (!session) {
    session = `web-${new Date().toISOString().slice(0, 10)}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
    history.replaceState(null, "", `?session=${session}`);
    if (asked.upload) sessionStorage.setItem(location.pathname, session);
  }
  const unmarked = (found) => found.find((one) => !one.matches(".relevant"));
  search({ marks: { [verdict]: [hitOf(row).id] }, pick: unmarked });
}

async function undo() {
  if (isBusy() || !answer.querySelector("[data-does=undo]")) return;
  answer.ariaBusy = true;
  try {
    await post(`/api/sessions/${encodeURIComponent(session)}/undo`);
    await search();
  } catch (error) {
    answer.ariaBusy = false;
    complain(error.message);
  }
}

function showMore() {
  const shown = rows().length;
  count += HITS;
  search({ pick: (found) => found[shown] });
}

function setRegion(outline) {
  comparison.region = outline && { frame: comparison.frame, outline };
  comparison.draw();
  search();
}

function showHint() {
  byId("clear-box").hidden = !comparison.region;
  byId("marking").hidden = Boolean(comparison.region);
  let hint = "Drag a box on the query to search for a region.";
  if (comparison.region) hint = isBusy() ? "Looking for the region…" : "";
  if (tool.draft) hint = "Arrows move the box, Shift and arrows size it, Enter searches.";
  byId("hint").textContent = hint;
}

bindKeys({
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  r: () => mark(current(), "relevant"),
  x: () => mark(current(), "irrelevant"),
  u: undo,
  Escape: () => (comparison.region ? setRegion(null) : complain("")),
});
const tool = new RegionTool(comparison.query, setRegion, () => {
  comparison.draw();
  showHint();
});
comparison.draft = () => tool.draft;

answer.addEventListener("click", (event) => {
  const does = event.target.closest("[data-does]")?.dataset.does;
  const row = event.target.closest("[data-hit]");
  if (does === "relevant" || does === "irrelevant") mark(row, does);
  else ({ choose: () => choose(row), undo, more: showMore, retry: () => search(failed) })[does]?.();
});
byId("options").addEventListener("change", () => search());
byId("box").addEventListener("click", () => tool.place(comparison.region?.outline));
byId("clear-box").addEventListener("click", () => setRegion(null));
byId("other-queries")?.addEventListener("change", (event) => location.assign(event.target.value));
if (asked.upload) {
  addEventListener("pagehide", () => navigator.sendBeacon(`/api/uploads/${asked.upload}/leave`));
}
search();
