// A translation as plain data, which can be stored as JSON. It may be unfinished.
//
//   request    What was asked: {model, text, from, to, split}, with the languages as codes.
//   language   The {code, name, rtl} of the output.
//   output     The translation of the first `doneChars` characters of the text.
//   seconds    The time that the server has spent on it.
//   warnings   The names of the fields in which the server has reported a flaw.

const WARNINGS = {
  truncated: () => "Part of this translation was cut at the length limit. Try shorter sentences.",
  lost: () =>
    "A link, placeholder or special character could not be kept. Compare the translation with your text.",
  too_short: (request) =>
    "The translation is much shorter than your text, so sentences may be missing." +
    (request.split ? "" : " Turning on “Split into sentences” usually helps."),
};

export function newTranslation(request, language) {
  return { request, language, output: "", doneChars: 0, seconds: 0, warnings: [] };
}

/** A copy of `translation` with the next part added. */
export function withPart(translation, { answer, end }) {
  const isReported = (name) => translation.warnings.includes(name) || answer[name]?.length > 0;
  return {
    ...translation,
    output: translation.output + answer.translation[0],
    doneChars: end,
    seconds: translation.seconds + answer.time_taken,
    warnings: Object.keys(WARNINGS).filter(isReported),
  };
}

/** Whether `translation`, which may be undefined, was made for exactly this request. */
export function isFor(translation, request) {
  return Object.keys(request).every((name) => translation?.request[name] === request[name]);
}

export const isFinished = ({ doneChars, request }) => doneChars === request.text.length;

export const percentDone = ({ doneChars, request }) => Math.floor((100 * doneChars) / request.text.length);

export const warningsOf = ({ warnings, request }) => warnings.map((name) => WARNINGS[name](request));
