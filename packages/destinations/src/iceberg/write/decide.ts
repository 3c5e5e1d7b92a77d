// `merge` and `scd2`. The shared SQL decides, on ids and keys and a digest of the other columns, so that only those are held.
import { quoteName, quoteText } from '@millrace/columnar';
import type { KeySet, TableData, Write } from '@millrace/core';
import { join } from 'node:path';
import { decideHistory } from '@millrace/connector/sql/history';
import { STORED_ROW } from '@millrace/connector/sql/key-comparison';
import { listKeySets, matchedColumns } from '@millrace/connector/sql/key-sets';
import type { WriteRows } from '@millrace/connector/sql/matching';
import { decideMerge } from '@millrace/connector/sql/merge';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import { findMetric } from '../format/manifest-schemas.js';
import type { PrimitiveField } from '../format/metadata.js';
import { toColumnType } from '../format/types.js';
import { decodeValue } from '../format/values.js';
import { filesThatMayMatch } from '../read/pruning.js';
import { FILE, emptyScanSql, POSITION, scan } from '../read/scan.js';
import { listStoredFiles, type StoredFile } from '../read/stored-files.js';
import type { SnapshotDraft } from './change.js';
import { convertColumnSql, mapQueries } from './data-files.js';
import { deleteRows } from './deletes.js';
import { copyKeySet } from './key-sets.js';
import { findMapping } from './table-layout.js';
import { deleteByRoot, digestSql, copyToScratch, rootIdSql, withScratch } from './matching.js';

const DIGEST = '_mr_digest';
const LINKS = ['_mr_parent_id', '_mr_root_id', '_mr_list_idx'];
const VALIDITY = ['_mr_valid_from', '_mr_valid_to'];

/** A local Parquet file that has rows. */
interface Saved {
  readonly path: string;
  readonly rowCount: number;
}

export interface Decision {
  /** The `_mr_id` of the incoming root rows to leave out. */
  readonly skipped?: Saved;
  /** The stored root rows that have been deleted, if any, with their `_mr_id`, `FILE` and `POSITION`. */
  readonly gone?: Saved & { readonly files: readonly StoredFile[]; readonly deciding: readonly PrimitiveField[] };
  /** For scd2: SQL for the time at which versions start and end. */
  readonly moment?: string;
}

/** One table, cut down to what the shared SQL looks at. */
class Outline {
  /** As the shared SQL is told of it. */
  readonly data: TableData;
  readonly deciding: PrimitiveField[];
  private readonly isHistory: boolean;
  private readonly names: string[];
  private readonly content: PrimitiveField[];

  constructor(
    write: Write,
    private readonly table: TableData,
    readonly change: SnapshotDraft,
    private readonly scratch: ScratchTables,
  ) {
    this.isHistory = write.disposition === 'scd2';
    const keys = table.parent ? [] : [...new Set([...matchedColumns(write), ...write.hardDelete])];
    this.names = table.parent ? LINKS : keys;
    this.content = this.isHistory ? change.layout.placed.slice(0, table.columns.length).map(({ field }) => field) : [];
    this.deciding = this.isHistory && !table.parent ? [...this.content, this.field('_mr_valid_to')] : this.fields(keys);
    // scd2 hashes these columns, and a row's load id is no part of its content.
    const columns = keys.filter((name) => name !== '_mr_load_id');
    this.data = {
      ...table,
      columns: [
        ...columns.map((name) => ({ ...toColumnType(this.field(name)), name })),
        { name: DIGEST, type: 'binary' },
      ],
    };
  }

  field(name: string): PrimitiveField {
    return findMapping(this.change.layout.placed, name).field;
  }

  fields(names: readonly string[]): PrimitiveField[] {
    return names.map((name) => this.field(name));
  }

  /** In the stored types, so that both sides compare alike. */
  incoming(): Promise<string> {
    const fields = this.read([]);
    const fitted = this.change.layout.placed
      .filter(({ field }) => fields.includes(field))
      .map((own) => `${convertColumnSql(this.table.name, own)} AS ${quoteName(own.field.name)}`);
    const rows = mapQueries(this.table, (query) => `SELECT ${fitted.join(', ')} FROM (${query})`);
    return copyToScratch(
      this.scratch,
      rows.queries(),
      emptyScanSql(fields),
      (from) => `SELECT _mr_id, ${this.select()} FROM ${from}`,
    );
  }

  /** Without the versions that have retired. */
  stored(files: readonly StoredFile[], where: string = 'true'): Promise<string> {
    const { change, table } = this;
    const validity = this.isHistory && !table.parent ? VALIDITY : [];
    const fields = this.read(validity);
    const columns = [
      `${table.parent ? '_mr_id' : rootIdSql(this.deciding)} AS _mr_id`,
      this.select(),
      ...validity,
      FILE,
      POSITION,
    ];
    return copyToScratch(
      this.scratch,
      scan(change, files, fields, change.job),
      emptyScanSql(fields),
      (from) => `SELECT ${columns.join(', ')} FROM ${from} WHERE ${where}`,
    );
  }

  private read(more: readonly string[]): PrimitiveField[] {
    return [...new Set([...this.fields(['_mr_id', ...this.names, ...more]), ...this.content])];
  }

  private select(): string {
    return [
      ...this.names.map((name) => `${quoteName(this.field(name).name)} AS ${quoteName(name)}`),
      `${digestSql(this.content)} AS ${DIGEST}`,
    ].join(', ');
  }
}

async function save(
  scratch: ScratchTables,
  { job }: SnapshotDraft,
  name: string,
  table: string,
): Promise<Saved | undefined> {
  const path = join(job.folder, `${name}.parquet`);
  const [{ Count: count }] = (await scratch.session.select(
    `COPY (FROM ${table}) TO ${quoteText(path)} (FORMAT parquet)`,
  )) as [{ Count: number }];
  return count > 0 ? { path, rowCount: count } : undefined;
}

/** The scratch table of each of the write's key sets. */
type KeySetTables = (keySet: KeySet) => string;

async function gatherKeySets(write: Write, root: Outline, scratch: ScratchTables): Promise<KeySetTables> {
  const tables = new Map<KeySet, string>();
  for (const keySet of listKeySets(write))
    tables.set(keySet, await copyKeySet(scratch, keySet, root.change.layout.placed));
  return (keySet) => tables.get(keySet)!;
}

/** The root's files, and those among them that may have one of the incoming or deleted keys. */
async function rootFiles(
  write: Write,
  root: Outline,
  scratch: ScratchTables,
  incoming: string,
  keySetTables: KeySetTables,
  statistics: readonly string[],
): Promise<[all: StoredFile[], matching: StoredFile[]]> {
  const { change } = root;
  const { primaryKey, mergeKey, deletions = [], nullableKeys = [] } = write;
  const searches = [
    { key: primaryKey, rows: incoming },
    { key: mergeKey, rows: incoming },
    ...deletions.map((deletion) => ({ key: deletion.key, rows: keySetTables(deletion) })),
  ].filter(({ key }) => key.length > 0);
  const ids = root.fields([...searches.flatMap(({ key }) => key), ...statistics]).map(({ id }) => id);
  const all = write.truncate ? [] : await listStoredFiles(change.table, ids, change.signal);
  if (write.disposition === 'scd2' && mergeKey.length === 0) return [all, all];

  const matching = new Set<StoredFile>();
  for (const { key, rows } of searches) {
    const nullable = root.fields(key.filter((name) => nullableKeys.includes(name)));
    const files = await filesThatMayMatch(scratch.session, change.metadata, all, root.fields(key), rows, nullable);
    for (const file of files) matching.add(file);
  }
  return [all, all.filter((file) => matching.has(file))];
}

/** Deletes the root rows that meet the condition. */
async function remove(
  root: Outline,
  scratch: ScratchTables,
  files: readonly StoredFile[],
  stored: string,
  condition: string,
): Promise<[table: string, gone: Decision['gone']]> {
  const table = await scratch.keep(
    `SELECT _mr_id, ${FILE}, ${POSITION} FROM ${stored} AS ${STORED_ROW} WHERE ${condition} ORDER BY ${FILE}`,
  );
  const touched = await deleteRows(root.change, scratch.session, files, table);
  const saved = await save(scratch, root.change, 'gone', table);
  return [table, saved && { ...saved, files: touched, deciding: root.deciding }];
}

async function merge(
  write: Write,
  [root, ...nested]: readonly [Outline, ...Outline[]],
  scratch: ScratchTables,
): Promise<Decision> {
  const incoming = await root.incoming();
  const keySetTables = await gatherKeySets(write, root, scratch);
  const [, files] = await rootFiles(write, root, scratch, incoming, keySetTables, []);
  const stored = await root.stored(files);
  const { skipped, replaced } = await decideMerge({ ...write, tables: [root.data] }, scratch, {
    incoming: async () => incoming,
    keySet: async (keySet) => keySetTables(keySet),
    stored: () => stored,
  });
  const [ids, gone] = await remove(root, scratch, files, stored, replaced[0]!);
  if (gone)
    for (const outline of nested) await deleteByRoot(outline.change, scratch, ids, outline.field('_mr_root_id'));
  return { skipped: skipped === undefined ? undefined : await save(scratch, root.change, 'skipped', skipped), gone };
}

async function keepHistory(
  write: Write,
  outlines: readonly [Outline, ...Outline[]],
  scratch: ScratchTables,
  now: Date,
): Promise<Decision> {
  const [root, ...nested] = outlines;
  const fresh = new Map<TableData, string>();
  for (const outline of outlines) fresh.set(outline.data, await outline.incoming());
  const keySetTables = await gatherKeySets(write, root, scratch);
  const [all, matching] = await rootFiles(write, root, scratch, fresh.get(root.data)!, keySetTables, VALIDITY);
  const files = matching.filter(
    ({ null_value_counts: nulls }) => findMetric(nulls, root.field('_mr_valid_to').id) !== 0n,
  );
  const active = await root.stored(files, '_mr_valid_to IS NULL');
  const stored = new Map([[root.data, active]]);
  for (const outline of nested) {
    const link = outline.field('_mr_root_id');
    const own = write.truncate ? [] : await listStoredFiles(outline.change.table, [link.id], outline.change.signal);
    const wanted = await filesThatMayMatch(
      scratch.session,
      outline.change.metadata,
      own,
      [link],
      `(SELECT _mr_id AS _mr_root_id FROM ${active})`,
    );
    stored.set(outline.data, await outline.stored(wanted, `_mr_root_id IN (SELECT _mr_id FROM ${active})`));
  }
  // The new versions must start after every stored time. One retired row stands for all those that were not read.
  const times = all
    .flatMap(({ upper_bounds: bounds }) => root.fields(VALIDITY).flatMap(({ id }) => findMetric(bounds, id) ?? []))
    .map((bytes) => decodeValue('long', bytes) as bigint);
  if (times.length > 0)
    await scratch.session.run(
      `INSERT INTO ${active} (_mr_valid_to) VALUES (make_timestamptz(${times.reduce((a, b) => (a > b ? a : b))}))`,
    );

  const sides: WriteRows = {
    incoming: async (table) => fresh.get(table)!,
    keySet: async (keySet) => keySetTables(keySet),
    stored: (table) => stored.get(table)!,
  };
  const { skipped, retired, moment } = await decideHistory(
    { ...write, tables: outlines.map(({ data }) => data) },
    scratch,
    sides,
    now,
  );
  const [, gone] = await remove(root, scratch, files, active, retired[0]!);
  const [{ micros }] = (await scratch.session.select(`SELECT epoch_us(${moment}) AS micros`)) as [{ micros: number }];
  return { skipped: await save(scratch, root.change, 'skipped', skipped), gone, moment: `make_timestamptz(${micros})` };
}

/** Adds the write's deletes to `changes`, which are in the order of its tables, and tells which rows to insert. */
export async function decide(write: Write, changes: readonly SnapshotDraft[], now: Date): Promise<Decision> {
  if (write.disposition !== 'merge' && write.disposition !== 'scd2') return {};
  return withScratch(changes[0]!.job, (scratch) => {
    const outlines = write.tables.map((table, index) => new Outline(write, table, changes[index]!, scratch)) as [
      Outline,
      ...Outline[],
    ];
    return write.disposition === 'merge' ? merge(write, outlines, scratch) : keepHistory(write, outlines, scratch, now);
  });
}
