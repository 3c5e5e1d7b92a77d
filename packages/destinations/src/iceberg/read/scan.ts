// Stored rows as DuckDB queries over local excerpts of their files: by field id, and without the deleted ones.
import { quoteName, quotePath, quoteText } from '@millrace/columnar';
import type { RowQuery } from '@millrace/core';
import { eachAtOnce } from '@millrace/storage';
import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { download } from '@millrace/connector/stepwise/stores';
import type { TableView } from '../format/manifests.js';
import { isPrimitive, specOf, type Field, type TableMetadata } from '../format/metadata.js';
import { physicalType } from '../format/types.js';
import { literalOf } from '../format/values.js';
import { excerptSchema, excerptsOf, type Excerpt } from '../parquet/excerpt.js';
import { readFooter, type FileColumn } from '../parquet/footer.js';
import type { StoredFile } from './stored-files.js';

const FETCHES_AT_ONCE = 8;
const MOST_FILES = 256;
/** What a value takes in memory, however well it packs in a file. */
const LEAST_VALUE_BYTES = 16;

/** Each row's `StoredFile.number`, and its position in that file. */
export const FILE = '_mr_file';
export const POSITION = '_mr_position';

/** Where files are fetched to. */
export interface Workspace {
  readonly folder: string;
  /** How much to fetch for one piece. With `Infinity`, the pieces last as long as the folder. */
  readonly mostBytes: number;
  readonly signal?: AbortSignal;
}

interface Part {
  readonly file: StoredFile;
  readonly excerpt: Excerpt;
  /** Parts that have the same are read together. */
  readonly shape: string;
  readonly select: string;
}

/** It no longer holds its file's footer. */
interface Fetched extends Omit<Part, 'excerpt'>, Omit<Excerpt, 'write'> {
  readonly path: string;
}

/** A struct, list or map is read as its file has it. */
const typed = (field: Field, sql: string): string =>
  `${isPrimitive(field) ? `CAST(${sql} AS ${physicalType(field.type)})` : sql} AS ${quoteName(field.name)}`;

export const noRowsOf = (fields: readonly Field[]): string =>
  `SELECT ${[...fields.map((field) => typed(field, 'NULL')), `0 AS ${FILE}`, `CAST(0 AS BIGINT) AS ${POSITION}`].join(', ')} LIMIT 0`;

/** Files that were imported have no ids, and the table says which names mean which field. */
function columnsById(metadata: TableMetadata, columns: readonly FileColumn[]): Map<number | undefined, FileColumn> {
  if (columns.some(({ fieldId }) => fieldId !== undefined))
    return new Map(columns.map((column) => [column.fieldId, column]));
  const mapping = JSON.parse(metadata.properties?.['schema.name-mapping.default'] ?? '[]') as {
    names: string[];
    'field-id'?: number;
  }[];
  return new Map(
    columns.map((column) => [mapping.find(({ names }) => names.includes(column.name))?.['field-id'], column]),
  );
}

/** A column that a file lacks is null, unless the file's partition gives its value. */
function absentValue(metadata: TableMetadata, file: StoredFile, field: Field): string {
  const value =
    file.partition[
      specOf(metadata, file.specId).fields.findIndex(
        (own) => own['source-id'] === field.id && own.transform === 'identity',
      )
    ] ?? null;
  return value === null ? 'NULL' : literalOf(field.type as string, value);
}

async function* partsOf(
  { metadata, files }: TableView,
  file: StoredFile,
  fields: readonly Field[],
  { mostBytes, signal }: Workspace,
): AsyncGenerator<Part> {
  const footer = await readFooter(await files.open(file.file_path, signal), file.file_path);
  const byId = columnsById(metadata, footer.columns);
  const wanted = new Map<string, FileColumn>(
    fields.flatMap(({ id }) => (byId.has(id) ? [[`f${id}`, byId.get(id)!] as const] : [])),
  );
  if (wanted.size === 0) wanted.set('any', footer.columns[0]!);
  const select = fields
    .map((field) => typed(field, byId.has(field.id) ? `f${field.id}` : absentValue(metadata, file, field)))
    .join(', ');
  const shape = Buffer.concat(excerptSchema(wanted)).toString('latin1') + select;
  for (const excerpt of excerptsOf(footer, wanted, mostBytes)) yield { file, excerpt, shape, select };
}

/** A query for the `FILE` and `POSITION` of the deleted rows of these files, if there may be any. */
export async function fetchDeletes(
  { files }: TableView,
  stored: readonly StoredFile[],
  folder: string,
  signal?: AbortSignal,
): Promise<string | undefined> {
  const locations = [...new Set(stored.flatMap(({ deletes }) => deletes.map(({ location }) => location)))];
  if (locations.length === 0) return undefined;
  const paths = locations.map((_, index) => join(folder, `deletes-${index}.parquet`));
  await eachAtOnce(locations, FETCHES_AT_ONCE, async (location, index) =>
    download(await files.open(location, signal), paths[index]!, signal),
  );
  const numbers = `(VALUES ${stored.map(({ file_path: path, number }) => `(${quoteText(path)}, ${number})`).join(', ')}) AS numbers (file_path, ${FILE})`;
  return `SELECT ${FILE}, pos AS ${POSITION} FROM read_parquet([${paths.map(quotePath).join(', ')}], hive_partitioning = false) JOIN ${numbers} USING (file_path)`;
}

function pieceOf(parts: readonly Fetched[], deleted: string | undefined, columnCount: number): RowQuery {
  const groups = new Map<string, Fetched[]>();
  for (const part of parts) (groups.get(part.shape) ?? groups.set(part.shape, []).get(part.shape)!).push(part);
  const selects = [...groups.values()].map((group) => {
    const ofPart = (numberOf: (part: Fetched) => number): string =>
      `[${group.map(numberOf).join(', ')}][CAST(file_index AS INTEGER) + 1]`;
    const place = `${ofPart(({ file }) => file.number)} AS ${FILE}, ${ofPart(({ firstRow }) => firstRow)} + file_row_number AS ${POSITION}`;
    return `SELECT ${group[0]!.select}, ${place} FROM read_parquet([${group.map(({ path }) => quotePath(path)).join(', ')}], hive_partitioning = false)`;
  });
  const all = selects.join(' UNION ALL ');
  const total = (measure: 'rows' | 'plainBytes'): number => parts.reduce((sum, part) => sum + part[measure], 0);
  return {
    query: deleted ? `FROM (${all}) ANTI JOIN (${deleted}) USING (${FILE}, ${POSITION})` : all,
    rowCount: total('rows'),
    columnCount,
    rowBytes: Math.ceil(total('plainBytes') / total('rows')) + columnCount * LEAST_VALUE_BYTES,
  };
}

/** Small files go together, and one that is too large for a piece goes alone. */
function* batchesOf(stored: readonly StoredFile[], mostBytes: number): Generator<StoredFile[]> {
  const batch: StoredFile[] = [];
  let bytes = 0;
  for (const file of stored) {
    if (batch.length === MOST_FILES || (batch.length > 0 && bytes + file.bytes > mostBytes)) {
      yield batch.splice(0);
      bytes = 0;
    }
    batch.push(file);
    bytes += file.bytes;
  }
  if (batch.length > 0) yield batch;
}

/** The rows have these fields under their names, then `FILE` and `POSITION`. A piece lasts until the next is asked for. */
export async function* scan(
  table: TableView,
  stored: readonly StoredFile[],
  fields: readonly Field[],
  workspace: Workspace,
): AsyncGenerator<RowQuery> {
  const { mostBytes, signal } = workspace;
  for (const batch of batchesOf(stored, mostBytes)) {
    const folder = await mkdtemp(join(workspace.folder, 'scan-'));
    const fetch = async ({ excerpt: { write, ...facts }, ...part }: Part): Promise<Fetched> => {
      const path = join(folder, `${part.file.number}-${facts.firstRow}.parquet`);
      await write(path);
      return { ...part, ...facts, path };
    };
    try {
      const deleted = await fetchDeletes(table, batch, folder, signal);
      if (batch[0]!.bytes > mostBytes) {
        for await (const part of partsOf(table, batch[0]!, fields, workspace)) {
          const fetched = await fetch(part);
          yield pieceOf([fetched], deleted, fields.length);
          await rm(fetched.path);
        }
        continue;
      }
      const parts = batch.map((): Fetched[] => []);
      await eachAtOnce(batch, FETCHES_AT_ONCE, async (file, index) => {
        for await (const part of partsOf(table, file, fields, workspace)) parts[index]!.push(await fetch(part));
      });
      if (parts.some(({ length }) => length > 0)) yield pieceOf(parts.flat(), deleted, fields.length);
    } finally {
      if (mostBytes < Infinity) await rm(folder, { recursive: true, force: true });
    }
  }
}
