// The error and the notices above the translation. Each scrolls into view, for small screens.

const byId = (id) => document.getElementById(id);

export function showError({ message, detail = "" }) {
  byId("error").textContent = message;
  byId("detail-text").textContent = detail;
  byId("detail").hidden = detail === "";
  byId("detail").open = false;
  if (message) reveal(byId("failure"));
}

export const clearError = () => showError({ message: "" });

/** Replaces the notices with `texts`. */
export function showNotices(texts) {
  const paragraphs = texts.map((text) => Object.assign(document.createElement("p"), { textContent: text }));
  byId("notice").replaceChildren(...paragraphs);
  if (texts.length) reveal(byId("notice"));
}

/** Shows all the messages if they fit on the screen, and otherwise at least `message`. */
function reveal(message) {
  byId("messages").scrollIntoView({ block: "nearest" });
  message.scrollIntoView({ block: "nearest" });
}
