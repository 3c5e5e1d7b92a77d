// What a table is made of, as of one commit. The highest version counts, so a late write of an old one changes nothing.
import { checkFormatVersion } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { isDeepStrictEqual } from 'node:util';
import type { ColumnDefinition } from '@millrace/connector/sql/columns';
import { listFiles, readListedText } from '@millrace/connector/stepwise/stores';
import { VERSIONS_FOLDER, type DatasetStore } from './layout.js';

/** Of these versions, the markers, and the names and contents of the data files. */
export const FORMAT_VERSION = 1;

export interface StoredColumn {
  readonly name: string;
  /** Oldest first, each with the sequence of the first files that have it. Earlier files than the first lack the column. */
  readonly types: readonly (readonly [since: number, type: ColumnDefinition[1]])[];
}

export interface TableVersion {
  readonly formatVersion: number;
  readonly name: string;
  /** The table's rows are in the files whose sequence is from `since` to `sequence`. */
  readonly since: number;
  readonly sequence: number;
  readonly columns: readonly StoredColumn[];
  /** No line of a text file is longer. */
  readonly lineBytes: number;
}

/** NaN for a file that is no version. */
export const parseVersionSequence = ({ name }: FileItem): number =>
  Number(new RegExp(`/${VERSIONS_FOLDER}/(\\d{10})$`).exec(name)?.[1]);

/** The latest version in a table's folder, with the files of all that are there. */
export async function readVersions(
  { store, layout }: DatasetStore,
  folder: string,
): Promise<{ latest?: TableVersion; files: FileItem[] }> {
  const files = (await listFiles(store, `${folder}${VERSIONS_FOLDER}/`)).filter(
    (file) => parseVersionSequence(file) > 0,
  );
  if (files.length === 0) return { files };
  const text = await readListedText(files.at(-1)!);
  if (text === undefined) return readVersions({ store, layout }, folder);
  const latest = JSON.parse(text) as TableVersion;
  checkFormatVersion(`The table ${folder} in ${store.location}`, latest.formatVersion, FORMAT_VERSION);
  return { latest, files };
}

export const readLatestVersion = async (place: DatasetStore, table: string): Promise<TableVersion | undefined> =>
  (await readVersions(place, place.layout.table(table))).latest;

/** `kept` is the version whose rows stay. */
export function nextVersion(
  kept: TableVersion | undefined,
  name: string,
  columns: readonly ColumnDefinition[],
  lineBytes: number,
  sequence: number,
): TableVersion {
  const stored = new Map(kept?.columns.map((column) => [column.name, column.types]));
  return {
    formatVersion: FORMAT_VERSION,
    name,
    since: kept?.since ?? sequence,
    sequence,
    columns: columns.map(([column, type]) => {
      const types = stored.get(column) ?? [];
      return { name: column, types: isDeepStrictEqual(types.at(-1)?.[1], type) ? types : [...types, [sequence, type]] };
    }),
    lineBytes: Math.max(lineBytes, kept?.lineBytes ?? 0),
  };
}
