// Asks the server for its status every second, and hands that to each part of the page.

import { getStatus, KeyError } from "./api.js";
import { showCharts } from "./charts.js";
import { byId, setState, setText } from "./dom.js";
import { title, uptime } from "./format.js";
import { ALL, History, keyOf } from "./history.js";
import { showControls } from "./manage.js";
import { showModels, whenChosen } from "./models.js";
import { askForKey, showSignedIn } from "./signin.js";
import { showTrial } from "./try.js";
import { showWorkers } from "./workers.js";

const POLL_MS = 1000;
const UNRESTORED_MAX = 10;
const FIRST_POLL_MS = 250; // Load needs two reports, so the second comes soon.

const loads = new History();

let report = null; // It stays on show while the server is away.
let chosenKey = location.hash.slice(1);

function choose(key) {
  chosenKey = key;
  history.replaceState(null, "", key === ALL ? location.pathname : `#${key}`);
}

function showHeader(state, notice) {
  setState(byId("state"), state);
  setText(byId("notice"), notice);
  byId("notice").classList.toggle("error", state === "offline");
}

function showUnrestored(models) {
  const lines = models.slice(0, UNRESTORED_MAX).map((model) => `${title(model)} is not restored yet: ${model.error}`);
  if (models.length > lines.length) lines.push(`flambeau status lists the other ${models.length - lines.length}.`);
  setText(byId("unrestored"), lines.join("\n"));
}

function show() {
  const { models } = report;
  setText(byId("server"), `${report.host} · version ${report.version} · up ${uptime(report.uptimeMs)}`);
  byId("empty").hidden = models.length > 0;
  byId("dashboard").hidden = models.length === 0;
  // A choice outlasts its model, which may be back after a restart.
  const chosen = models.find((model) => keyOf(model) === chosenKey);
  const key = chosen ? chosenKey : ALL;
  setText(byId("scope"), chosen ? title(chosen) : "All models");
  for (const id of ["workers-of", "try-of"]) setText(byId(id), chosen ? title(chosen) : "");
  showCharts(loads.series(key));
  showModels(models, loads, key);
  showWorkers(models, chosen);
  showControls(chosen, report.autoscale);
  showTrial(chosen);
}

function onReport(latest) {
  showSignedIn();
  showUnrestored(latest.unrestored ?? []);
  // A server that starts or stops lists no models for a while.
  if (latest.state !== "ready" && latest.models.length === 0) {
    onAbsence(latest.state, latest.detail);
    return;
  }
  if (!report && chosenKey === ALL && latest.models.length === 1) choose(keyOf(latest.models[0]));
  report = latest;
  loads.add(report, Date.now());
  document.body.classList.remove("stale");
  showHeader(report.state, report.detail ?? "");
  show();
}

function onAbsence(state, reason) {
  loads.addGap(Date.now());
  document.body.classList.add("stale");
  showHeader(state, report?.models.length ? `${reason} The models below are as last seen.` : reason);
  if (report) show();
}

async function onRefusal(error) {
  loads.addGap(Date.now());
  report = null;
  showHeader("", "");
  showUnrestored([]);
  setText(byId("server"), "");
  byId("dashboard").hidden = byId("empty").hidden = true;
  await askForKey(error);
}

async function poll() {
  for (;;) {
    const pauseMs = report ? POLL_MS : FIRST_POLL_MS;
    const outcome = await getStatus().catch((error) => error);
    if (outcome instanceof KeyError) {
      await onRefusal(outcome);
      continue;
    }
    if (outcome instanceof Error) onAbsence("offline", `${outcome.message} This page keeps trying.`);
    else onReport(outcome);
    await new Promise((resolve) => setTimeout(resolve, report ? pauseMs : POLL_MS));
  }
}

whenChosen((key) => {
  choose(key);
  show();
});
addEventListener("hashchange", () => {
  chosenKey = location.hash.slice(1);
  if (report) show();
});
poll();
