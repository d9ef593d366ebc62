// What went wrong with a call, in words for a visitor who knows nothing of the API.

/** `message` is for the visitor. `detail` has the server's own words, for whoever runs it. */
export class Failure extends Error {
  constructor(message, detail = "") {
    super(message);
    this.detail = detail;
  }
}

/** The server wants a key, or another one. */
export class KeyFailure extends Failure {}

/** The request is too large for the server, or for a proxy in front of it. */
export class SizeFailure extends Failure {}

const STOPPING = "The server is stopping. Try again when it is back.";
const BUSY = "The server is busy or not ready. Try again in a moment.";
const TOO_SLOW = "The server took too long to answer. Try again, or use shorter paragraphs.";
const REFUSED = "The server refused the request. Reload the page, as you may need to sign in.";
const FAILED = "Something went wrong on the server. Try again.";

const MESSAGES_BY_STATUS = {
  401: REFUSED,
  403: REFUSED,
  404: "This server has no translation model at the moment. Try again later.",
  408: TOO_SLOW,
  429: BUSY,
  502: "The server cannot be reached. Try again in a moment.",
  503: BUSY,
  504: TOO_SLOW,
  507: "The server ran out of memory. Try again later, or use shorter paragraphs.",
};

/** The failure that a response with an error status stands for. */
export function failureOf(response, body, sentKey) {
  const { status } = response;
  const { type, words } = readError(response, body);
  const detail = [`Status ${status}`, words].filter(Boolean).join(": ");
  if (type === "InvalidKeyException") {
    return new KeyFailure(sentKey ? "The server refused this key. It may have expired." : "");
  }
  if (status === 413) return new SizeFailure("This text is too long for the server.", detail);
  // The model words its own refusals, such as that of a pair of languages, for people.
  if (status === 400 && !type && words) return new Failure(words);
  if (status === 503 && words.includes("shutting down")) return new Failure(STOPPING, detail);
  // An exception in the model also has the status 503.
  if (status === 503 && type === "InternalServerException") return new Failure(FAILED, detail);
  return new Failure(MESSAGES_BY_STATUS[status] ?? FAILED, detail);
}

/** The server's errors are JSON, the model's are plain text, and a proxy's are often HTML. */
function readError(response, body) {
  if (response.headers.get("Content-Type")?.startsWith("text/html")) return { words: "" };
  try {
    const { type, message, detail } = JSON.parse(body);
    if (message) return { type, words: [...new Set([message, detail])].filter(Boolean).join("\n") };
  } catch {
    // The body is plain text.
  }
  return { words: body.trim() };
}
