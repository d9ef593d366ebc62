// Translating a long text in several requests, so that the page can show how much is done.
//
// A part is made of whole lines. The server translates each line separately and keeps the blanks
// between lines, so the translated parts add up to what one request would give. A line is never
// cut, however long it is: only the server knows where its sentences end, and a cut anywhere else
// would change the translation.

import * as api from "./api.js";
import { Failure, SizeFailure } from "./failures.js";

// A larger part fills the model's batches better, and a smaller one shows progress sooner. So the
// first part is small, and each later one is sized to take about `PART_SECONDS`.
const PART_CHARS_MIN = 1000;
const PART_CHARS_MAX = 64_000;
const PART_SECONDS = 3;

/** Translates `request.text` from the index `start`. Yields each part's `answer` and its `end`. */
export async function* translateInParts(request, start, signal) {
  const { text } = request;
  const fields = { src_lang: request.from, tgt_lang: request.to, sen_split: request.split };
  let chars = PART_CHARS_MIN;
  let charsMax = PART_CHARS_MAX;
  while (start < text.length) {
    const end = endOfPart(text, start, Math.min(chars, charsMax));
    let answer;
    try {
      // The server refuses half of a surrogate pair, which a cut emoji can leave in a text.
      const source = [text.slice(start, end).toWellFormed()];
      answer = await api.translate({ ...fields, source }, signal);
    } catch (error) {
      if (!(error instanceof SizeFailure)) throw error;
      if (end === endOfPart(text, start, 0)) throw lineTooLong(text, start, error);
      charsMax = Math.floor((end - start) / 2);
      continue;
    }
    yield { answer, end };
    const charsPerSecond = (end - start) / answer.time_taken;
    chars = Math.max(PART_CHARS_MIN, Math.min(charsPerSecond * PART_SECONDS, 2 * chars));
    start = end;
  }
}

/** Where the lines that fit in `chars` end. A part always includes its first line of text. */
function endOfPart(text, start, chars) {
  if (text.length - start <= chars) return text.length;
  const firstLineEnd = text.indexOf("\n", skipBlanks(text, start)) + 1 || text.length;
  return Math.max(firstLineEnd, text.lastIndexOf("\n", start + chars - 1) + 1);
}

function skipBlanks(text, start) {
  const blanks = /\s*/y;
  blanks.lastIndex = start;
  return start + blanks.exec(text)[0].length;
}

function lineTooLong(text, start, error) {
  const words = text.slice(skipBlanks(text, start)).match(/^.{0,30}/u)[0].trimEnd();
  return new Failure(
    `The paragraph that begins “${words}…” is too long for this server. Break it into shorter ones.`,
    error.detail,
  );
}
