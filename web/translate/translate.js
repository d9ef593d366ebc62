// The translation page. Whatever the visitor or the server wrote is shown as text, never as HTML.

import * as api from "./api.js";
import { copyText } from "./clipboard.js";
import { KeyFailure } from "./failures.js";
import { tagOf } from "./languages.js";
import { clearError, showError, showNotices } from "./messages.js";
import { translateInParts } from "./parts.js";
import { pickLanguage } from "./picker.js";
import { showProgress, startProgress, stopProgress } from "./progress.js";
import { loadSession, saveSession } from "./session.js";
import { isFinished, isFor, newTranslation, percentDone, warningsOf, withPart } from "./translation.js";

const byId = (id) => document.getElementById(id);
const source = byId("source");
const result = byId("result");

let model; // The answer of /languages.
let from, to; // The languages. Until the model is known, these can only be the remembered ones.
let shown; // The translation in the result box, if there is one.
let pending; // The AbortController of the translation under way, if there is one.

const find = (languages, wanted) => languages.find((language) => language.code === wanted?.code);

/** What the controls ask for at this moment. */
const currentRequest = () => ({
  ...(model && { model: model.model }),
  text: source.value,
  from: from?.code,
  to: to?.code,
  split: byId("split").checked,
});

const isCurrent = () => !pending && isFor(shown, currentRequest());

// Languages

async function loadModel() {
  const answer = await api.getLanguages();
  if (model) return; // An overlapping call came back first.
  model = answer;
  byId("model").textContent = [model.model, model.engine, model.precision].join(" · ");
  setPair(from, to);
}

/** A language that the model lacks is replaced by the model's default. */
function setPair(wantedFrom, wantedTo) {
  [from, to] = [wantedFrom, wantedTo];
  if (!model) return;
  from = find(model.sources, from) ?? find(model.sources, { code: model.default_source }) ?? model.sources[0];
  to = find(model.targets, to) ?? find(model.targets, { code: model.default_target }) ?? model.targets[0];
  for (const [button, language] of [[byId("from"), from], [byId("to"), to]]) {
    button.disabled = false;
    button.querySelector("span").textContent = language.name;
  }
  markLanguage(source, from);
  if (!shown) markLanguage(result, to);
  const obstacle = swapObstacle();
  // Not `disabled`, which would keep the reason from keyboards and touch screens.
  byId("swap").setAttribute("aria-disabled", obstacle !== "");
  byId("swap").title = obstacle || "Swap languages and texts";
}

function markLanguage(box, language) {
  box.lang = tagOf(language);
  box.dir = language.rtl ? "rtl" : "ltr";
}

function choose(title, languages, current, assign) {
  const onPick = (language) => {
    assign(language);
    translate();
  };
  pickLanguage({ title, languages, current, onPick });
}

function swapObstacle() {
  if (!find(model.sources, to)) return `This model cannot translate from ${to.name}.`;
  if (!find(model.targets, from)) return `This model cannot translate into ${from.name}.`;
  return "";
}

function swap() {
  if (!model) return;
  if (swapObstacle()) {
    showNotices([swapObstacle(), ...resultNotices()]);
    return;
  }
  // Text that has not been translated exists nowhere else, so it stays.
  const swapsTexts = isCurrent() && isFinished(shown);
  setPair(to, from);
  if (!swapsTexts) {
    translate();
    return;
  }
  const output = source.value;
  source.value = shown.output;
  source.setSelectionRange(0, 0);
  source.scrollTop = 0;
  showResult({ ...newTranslation(currentRequest(), to), output, doneChars: source.value.length });
  clearError();
  settle();
}

// The result

/** Replaces the result. Without a translation, empties the box. */
function showResult(translation) {
  shown = translation;
  result.textContent = shown?.output ?? "";
  result.scrollTop = 0;
  if (shown ?? to) markLanguage(result, shown?.language ?? to);
}

/** Shows whether the result still belongs to the text and the languages, and so may be copied. */
function showStatus(status = resultStatus()) {
  result.classList.toggle("outdated", !isFor(shown, currentRequest()));
  byId("copy").setAttribute("aria-disabled", !isCurrent());
  // Screen readers would repeat an unchanged status at every key.
  if (byId("status").textContent !== status) byId("status").textContent = status;
}

function resultStatus() {
  if (pending) return "Translating…";
  if (!shown) return "";
  if (!isCurrent()) return "Out of date";
  if (!isFinished(shown)) return `Stopped at ${percentDone(shown)}%`;
  return shown.seconds ? `Translated in ${shown.seconds.toFixed(2)} s` : "";
}

function resultNotices() {
  if (!isCurrent()) return [];
  const unfinished = "Only the start of your text is translated. Press Translate to continue.";
  return [...(isFinished(shown) ? [] : [unfinished]), ...warningsOf(shown)];
}

async function copy() {
  if (!isCurrent()) {
    showStatus(shown ? "Translate again to copy" : "Nothing to copy yet");
    return;
  }
  const copied = shown;
  const wasCopied = await copyText(copied.output);
  if (shown !== copied || !isCurrent()) return;
  if (!wasCopied) showStatus("The browser refused to copy");
  else showStatus(isFinished(copied) ? "Copied" : `Copied the first ${percentDone(copied)}%`);
}

// Translating

async function translate() {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  clearError();
  showNotices([]);
  showStatus();
  startProgress(0);
  try {
    if (!model) await loadModel();
    if (!signal.aborted) await translateSource(signal);
    if (!signal.aborted) settle();
  } catch (error) {
    if (signal.aborted) return;
    settle();
    report(error);
  }
}

/** The last result stays until the first part of the new one arrives. */
async function translateSource(signal) {
  const request = currentRequest();
  if (!request.text.trim()) {
    showResult(undefined);
    return;
  }
  let translation = isFor(shown, request) && !isFinished(shown) ? shown : newTranslation(request, to);
  showProgress(percentDone(translation));
  for await (const part of translateInParts(request, translation.doneChars, signal)) {
    if (signal.aborted) return;
    // Adding to the box leaves a reader's scroll position and selection alone.
    if (translation !== shown) showResult(translation);
    result.append(part.answer.translation[0]);
    shown = translation = withPart(translation, part);
    showProgress(percentDone(translation));
    showStatus();
  }
}

/** Ends the translation under way, if there is one, and describes the result as it stands. */
function settle() {
  pending?.abort();
  pending = undefined;
  stopProgress();
  showStatus();
  showNotices(resultNotices());
}

function cancel() {
  settle();
  if (!isCurrent() || isFinished(shown)) showStatus("Cancelled");
}

function report(error) {
  if (!(error instanceof KeyFailure)) {
    showError(error);
    return;
  }
  byId("key-form").hidden = false;
  byId("key-error").textContent = error.message;
  byId("key").select();
  byId("key").focus();
  byId("key-form").scrollIntoView({ block: "nearest" });
}

// Arriving and leaving

function restore() {
  const session = loadSession();
  if (!session) return;
  source.value = session.text ?? source.value;
  source.setSelectionRange(0, 0);
  byId("split").checked = session.split;
  showResult(session.translation);
  setPair(session.from, session.to);
  settle();
}

const save = () => saveSession({ ...currentRequest(), from, to, translation: shown });

/** Arriving translates nothing, because the visitor may have cancelled that very work. */
async function connect() {
  try {
    await loadModel();
    if (!pending) settle();
  } catch (error) {
    if (!pending) report(error);
  }
}

/** A link cannot carry the key, and leaving would stop a translation. Then About is a dialog. */
async function openAbout(event) {
  if (!pending && !api.hasKey() && byId("key-form").hidden) return;
  event.preventDefault();
  try {
    byId("about-text").replaceChildren(await api.getAbout());
    byId("about-dialog").showModal();
  } catch (error) {
    report(error);
  }
}

function submitKey(event) {
  event.preventDefault();
  try {
    api.useKey(byId("key").value.trim());
  } catch (error) {
    report(error);
    return;
  }
  byId("key-form").hidden = true;
  source.focus();
  if (!model && isCurrent()) connect();
  else translate();
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  translate();
});
source.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) translate();
});
source.addEventListener("input", () => {
  showStatus();
  showNotices(resultNotices()); // Undoing an edit brings back the result's notices too.
});
byId("from").addEventListener("click", () => {
  choose("Translate from", model.sources, from, (language) => setPair(language, to));
});
byId("to").addEventListener("click", () => {
  choose("Translate to", model.targets, to, (language) => setPair(from, language));
});
byId("copy").addEventListener("click", copy);
byId("cancel").addEventListener("click", cancel);
byId("swap").addEventListener("click", swap);
byId("split").addEventListener("change", translate);
byId("about").addEventListener("click", openAbout);
byId("key-form").addEventListener("submit", submitKey);

// A phone may discard a hidden tab without any further event.
document.addEventListener("visibilitychange", () => document.hidden && save());
addEventListener("pagehide", () => {
  settle();
  save();
});
// Back can revive this page as it was left, although the tab has seen newer text since.
addEventListener("pageshow", (event) => event.persisted && restore());

restore();
connect();
