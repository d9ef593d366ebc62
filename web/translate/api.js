// Calls to the server. Addresses are relative, so the page works under any prefix.

import { Failure, failureOf, KeyFailure } from "./failures.js";

const REPLACED = "The answer did not come from the translation server. Reload the page.";

let key = ""; // Kept in memory only.

export const hasKey = () => key !== "";

export function useKey(text) {
  if (!/^[!-~]+$/.test(text)) throw new KeyFailure("A key is made of ASCII characters, without blanks.");
  key = text;
}

export const getLanguages = async () => parse(await call("languages"), "sources");

/** Resolves to the <article> of the About page. */
export async function getAbout() {
  const page = new DOMParser().parseFromString(await call("about"), "text/html");
  if (!page.querySelector("article #facts")) throw new Failure(REPLACED);
  return page.querySelector("article");
}

export async function translate(fields, signal) {
  const headers = { "Content-Type": "application/json" };
  const body = JSON.stringify(fields);
  return parse(await call("translate", { method: "POST", headers, body, signal }), "translation");
}

/** Resolves to the body of a success. Otherwise throws a `Failure`. */
async function call(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  let response, body;
  try {
    response = await fetch(path, { ...options, headers });
    body = await response.text();
  } catch {
    throw new Failure("The server cannot be reached. Check your connection, or try again later.");
  }
  if (!response.ok) throw failureOf(response, body, hasKey());
  return body;
}

/** Reads a JSON answer that must have the list `listName`. */
function parse(body, listName) {
  try {
    const answer = JSON.parse(body);
    if (Array.isArray(answer[listName])) return answer;
  } catch {
    // A proxy may have sent its sign-in page instead.
  }
  throw new Failure(REPLACED);
}
