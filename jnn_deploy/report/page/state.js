// The results that the page holds, and what is being looked at.

import { byId } from "../../_support/dom.js";
import { Session } from "./session.js";
import { unpackColumns } from "./totals.js";

export const pristine = document.documentElement.cloneNode(true);
export const data = JSON.parse(byId("results").textContent);
export const columns = await unpackColumns(data.columns);
export const view = { query: 0, finds: [], shown: 0, opened: null, totals: null, refresh() {} };
export const session = new Session(data, columns, () => view.refresh());
const numbered = data.sources.map((source, number) => ({ ...source, number }));
export const videos = numbered.filter((source) => !source.still);
export const stills = numbered.filter((source) => source.still);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const jpeg = (text) => `data:image/jpeg;base64,${text}`;

// Without the folders that all the sources share.
const folderOf = ({ label }) => label.replace(/[^\\/]*$/, "");
const sharedFolder = data.sources.map(folderOf).reduce((shared, folder) => {
  while (!folder.startsWith(shared)) shared = folderOf({ label: shared.slice(0, -1) });
  return shared;
});
export const shortName = ({ label }) => label.slice(sharedFolder.length);
