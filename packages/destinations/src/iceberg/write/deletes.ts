// Position deletes. A data file has at most one delete file of ours, which each change to it replaces, so they do not pile up.
import { quotePath, quoteText } from '@millrace/columnar';
import { mkdtemp, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { SqlSession } from '@millrace/connector';
import { upload } from '@millrace/connector/stepwise/stores';
import { CONTENT, DELETE_IDS } from '../format/manifest-schemas.js';
import { fetchDeletes, FILE, POSITION } from '../read/scan.js';
import type { StoredFile } from '../read/stored-files.js';
import type { SnapshotDraft } from './change.js';

export const readLocalSql = (path: string): string => `read_parquet(${quotePath(path)}, hive_partitioning = false)`;

async function deleteFrom(
  change: SnapshotDraft,
  session: SqlSession,
  file: StoredFile,
  doomed: string,
  folder: string,
): Promise<void> {
  const { files, signal } = change;
  const earlier = await fetchDeletes(change, [file], folder, signal);
  const positions = `SELECT DISTINCT ${POSITION} FROM (SELECT ${FILE}, ${POSITION} FROM ${doomed} WHERE ${FILE} = ${file.number}${earlier ? ` UNION ALL ${earlier}` : ''})`;
  const path = join(folder, 'positions.parquet');
  const ids = `FIELD_IDS {file_path: ${DELETE_IDS.file_path}, pos: ${DELETE_IDS.pos}}`;
  const copy = `COPY (SELECT ${quoteText(file.file_path)} AS file_path, ${POSITION} AS pos FROM (${positions}) ORDER BY pos) TO ${quoteText(path)} (FORMAT parquet, ${ids})`;
  const [{ Count: count }] = (await session.select(copy)) as [{ Count: number }];
  for (const { location, isOwn } of file.deletes) if (isOwn) change.removed.add(location);
  if (count === file.rows) return void change.removed.add(file.file_path);
  const location = change.fileLocation('-deletes');
  await upload(...(await files.locate(location)), path, signal);
  // Readers tell by these bounds which data file it is for.
  const bounds = [{ key: DELETE_IDS.file_path, value: Buffer.from(file.file_path) }];
  const facts = {
    file_path: location,
    file_format: 'PARQUET',
    record_count: BigInt(count),
    file_size_in_bytes: BigInt((await stat(path)).size),
  };
  const target = {
    partition: file.partition,
    lower_bounds: bounds,
    upper_bounds: bounds,
    referenced_data_file: file.file_path,
  };
  await change.add({ content: CONTENT.positionDeletes, ...facts, ...target }, file.specId);
}

/** `doomed` is a table with a `FILE` and a `POSITION`. Gives the files that lose rows. */
export async function deleteRows(
  change: SnapshotDraft,
  session: SqlSession,
  stored: readonly StoredFile[],
  doomed: string,
): Promise<StoredFile[]> {
  const numbers = new Set(
    (await session.select<{ number: number }>(`SELECT DISTINCT ${FILE} AS number FROM ${doomed}`)).map(
      ({ number }) => number,
    ),
  );
  const touched = stored.filter(({ number }) => numbers.has(number));
  for (const file of touched) {
    const folder = await mkdtemp(join(change.job.folder, 'deletes-'));
    await deleteFrom(change, session, file, doomed, folder);
    await rm(folder, { recursive: true });
  }
  return touched;
}
