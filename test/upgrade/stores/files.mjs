import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { restoreFolder, saveFolder } from '../folders.mjs';

export const name = 'files';
export const servers = [];

const lakeOf = ({ folder }) => join(folder, 'lake');

export const destination = (millrace, place) => millrace.files({ bucketUrl: lakeOf(place) });

export const save = (place) => saveFolder(lakeOf(place));

export const restore = (place, files) => restoreFolder(lakeOf(place), files);

/** A commit writes its marker last. That fails while a file stands where the markers' folder should be. */
export function interruptCommit(place) {
  const markers = join(lakeOf(place), place.dataset, '_mr_loads');
  const aside = join(place.folder, 'markers');
  renameSync(markers, aside);
  writeFileSync(markers, '');
  return () => {
    rmSync(markers);
    renameSync(aside, markers);
  };
}
