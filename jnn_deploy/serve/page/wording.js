// The server words its errors and warnings for a terminal or a program. Here they are put for
// someone who has only this page: advice that needs a flag, a command or a route is left out.

const REWORDINGS = [
  [/give the object's box: --query \S+ \(box\)/, "open it and drag a box around the object"],
  [/was given with --query/, "was given when the server started"],
  [/run jnn-export [^.]*/, "ask whoever runs the server to set it up"],
  [/mount its drive, or run jnn-index again/, "the archive needs its drive, or an update"],
  [/give match 'kind' or 'instance'/, "remove its words first"],
  [/give its points in [^.]*/, "draw it again"],
  [/the picture given as bytes/, "the picture"],
  [/\bthe body\b/, "the file"],
];
const TECHNICAL = [
  /(^|[\s(])--[a-z]/, // a flag
  /\bjnn-[a-z]+(?![\w/-])|pip install/, // a command
  /openapi|\b(GET|PUT|POST) \//, // a route
  /\b[a-z_]+=\S|x1, ?y1/i, // a parameter
];
const QUOTED = /(?<!\w)'[^']*'|"[^"]*"/g; // a user's own words, which may look like anything
const BEFORE_CLAUSE = /(?=[.:;] |, or )/;

// The first clause has the cause, and always stays.
export function inPageWords(text) {
  let reworded = text.replace(/\.$/, "");
  for (const [pattern, replacement] of REWORDINGS) {
    reworded = reworded.replace(pattern, replacement);
  }
  const [cause, ...clauses] = reworded.split(BEFORE_CLAUSE);
  let sentence = cause;
  let opening = null; // of a clause that was left out, which the alternative to it takes over
  for (const clause of clauses) {
    const isAlternative = /^[,;] or /.test(clause);
    if (isTechnical(clause)) {
      if (!isAlternative) opening = clause.slice(0, 2);
      continue;
    }
    sentence += opening && isAlternative ? opened(opening, clause.slice(5)) : clause;
    opening = null;
  }
  return capitalised(/[.?]$/.test(sentence) ? sentence : `${sentence}.`);
}

function isTechnical(clause) {
  const unquoted = clause.replace(QUOTED, "…");
  return TECHNICAL.some((pattern) => pattern.test(unquoted));
}

function opened(opening, clause) {
  return opening + (opening === ". " ? capitalised(clause) : clause);
}

function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
