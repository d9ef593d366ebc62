// What the page remembers across a reload or a visit to another page. People translate private
// texts, so it is kept in sessionStorage, which belongs to one tab and ends with it.

// A proxy can put several servers under one origin. The number is the version of the stored form.
const STORED_AS = `flambeau-translate-1:${location.pathname}`;

/** Stores as much of the state as the browser has room for. */
export function saveSession({ from, to, split, text, translation }) {
  const choices = { from, to, split };
  for (const state of [{ ...choices, text, translation }, { ...choices, text }, choices]) {
    try {
      sessionStorage.setItem(STORED_AS, JSON.stringify(state));
      return;
    } catch {
      // The state is too large, or storage is blocked.
    }
  }
}

/** The state that was saved last, or null. */
export function loadSession() {
  try {
    return JSON.parse(sessionStorage.getItem(STORED_AS));
  } catch {
    return null;
  }
}
