// Reads and writes fixtures. Each is one JSON file with a destination's dataset and the pipeline's working folder.
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { restoreFolder, saveFolder } from './folders.mjs';
import { PIPELINE, workDirOf } from './scenario.mjs';

const fixtureFile = (storeName, fixture) => new URL(`fixtures/${storeName}/${fixture}.json`, import.meta.url);

/** The release's name for a working folder. If the present code named it otherwise, waiting packages would be lost. */
function workingFolder(destination, { folder, dataset }) {
  const hash = createHash('sha256').update(JSON.stringify([PIPELINE, destination.id, dataset]));
  return join(workDirOf(folder), `${PIPELINE}-${hash.digest('hex').slice(0, 12)}`);
}

/** The destination's id comes first, since it may hold the folder. */
const placeholders = (destination, { folder }) => [
  ['{{destination}}', destination.id],
  ['{{folder}}', folder],
];

export function writeFixture(storeName, fixture, destination, place, dataset) {
  const files = Object.entries(saveFolder(workingFolder(destination, place)));
  const work = Object.fromEntries(files.filter(([path]) => !/^(traces|temporary)\//.test(path)));
  let text = JSON.stringify({ dataset, work }, null, 2);
  for (const [placeholder, value] of placeholders(destination, place)) text = text.replaceAll(value, placeholder);
  mkdirSync(new URL('.', fixtureFile(storeName, fixture)), { recursive: true });
  writeFileSync(fixtureFile(storeName, fixture), `${text}\n`);
}

export async function restoreFixture(store, fixture, destination, place) {
  let text = readFileSync(fixtureFile(store.name, fixture), 'utf8');
  for (const [placeholder, value] of placeholders(destination, place)) text = text.replaceAll(placeholder, value);
  const { dataset, work } = JSON.parse(text);
  await store.restore(place, dataset);
  restoreFolder(workingFolder(destination, place), work);
}
