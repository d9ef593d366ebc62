// The progress bar and the Cancel button, which takes the place of Copy while the server works.

const byId = (id) => document.getElementById(id);
const bar = byId("progress");

let clock;
let percent, seconds;

export function startProgress(percentDone) {
  clearInterval(clock);
  const startedMs = performance.now();
  seconds = 0;
  // One long line has no percentage, so the time is what shows that the page is still waiting.
  clock = setInterval(() => {
    seconds = Math.round((performance.now() - startedMs) / 1000);
    showProgress(percent);
  }, 1000);
  showProgress(percentDone);
  showWorking(true);
  byId("output-tools").scrollIntoView({ block: "nearest" });
}

export function showProgress(percentDone) {
  percent = percentDone;
  if (percent > 0) bar.value = percent;
  else bar.removeAttribute("value");
  const amounts = [percent > 0 && `${percent}%`, seconds > 1 && `${seconds} s`];
  byId("amount").textContent = amounts.filter(Boolean).join(" · ");
}

export function stopProgress() {
  clearInterval(clock);
  // A button that is hidden while it has the focus would make a keyboard user lose their place.
  if (document.activeElement === byId("cancel")) byId("translate").focus({ preventScroll: true });
  showWorking(false);
}

function showWorking(isWorking) {
  for (const id of ["progress", "amount", "cancel"]) byId(id).hidden = !isWorking;
  byId("copy").hidden = isWorking;
  // This asks screen readers to read the result once it is complete, and not part by part.
  byId("result").setAttribute("aria-busy", isWorking);
}
