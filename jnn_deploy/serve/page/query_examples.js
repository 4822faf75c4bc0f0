// One query's pictures, words and negative examples, each of which can be removed.

import { ask, element } from "../../_support/dom.js";
import { mayChangeForGood, patchQuery, queryAddress, queryNamed } from "./queries.js";
import { thumbnail } from "./thumbnails.js";

// `which` is {picture: number} or {unlike: number}.
export function examplePicture({ name, version }, which) {
  const { path, headers } = queryAddress(name, { thumbnail: true, ...which });
  headers["If-Match"] = version; // after a change, that number may be another picture's
  return thumbnail({ path, headers, key: `${version} ${path}` });
}

// `change(work)` runs a change to the query, and tells of its failure.
export function exampleChips(query, change) {
  const isOnlyExample = query.examples + query.words.length === 1;

  function chip(kind, number, ...content) {
    const isNegative = kind === "unlike";
    const remove = element("button", { ariaLabel: "Remove this example" }, "✕");
    remove.title = remove.ariaLabel;
    remove.hidden = isOnlyExample && !isNegative;
    remove.onclick = () => change(() => removeExample(query, kind, number));
    const className = isNegative ? "chip rejected" : "chip";
    return element("span", { className }, ...content, remove);
  }

  const pictureChip = (_, n) => chip("picture", n, examplePicture(query, { picture: n }));
  const wordsChip = (words, n) => chip("words", n, `“${words}”`);
  const unlikeChip = (_, n) => chip("unlike", n, "Not", examplePicture(query, { unlike: n }));
  return [
    ...Array.from({ length: query.examples }, pictureChip),
    ...query.words.map(wordsChip),
    ...Array.from({ length: query.unlike }, unlikeChip),
  ];
}

async function removeExample(query, kind, number) {
  if (queryNamed(query.name)?.version !== query.version) {
    throw new Error("The query changed just then. Choose the example again.");
  }
  if (!await mayChangeForGood(query)) return;
  const changes = { [`remove_${kind}`]: number };
  if (kind === "picture" && query.examples === 1) changes.match = "kind"; // only words are left
  if (kind === "words" && query.words.length === 1 && query.match === "kind") {
    // The words may be all that made it match by kind.
    const question = `Without words, how should the pictures of “${query.name}” match?`;
    const answer = await ask(question, "By appearance", "By kind");
    if (!answer) return;
    if (answer === "By appearance") changes.match = "appearance";
  }
  await patchQuery(query, `Removed an example of “${query.name}”`, changes);
}
