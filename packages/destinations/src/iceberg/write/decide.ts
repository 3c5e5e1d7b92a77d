// Decides what a `merge` or `scd2` write deletes and inserts. The SQL that all destinations share makes the decision,
// in DuckDB, on narrow copies of the incoming and stored rows.
import { decideHistory } from '@millrace/connector/sql/history';
import { STORED_ROW } from '@millrace/connector/sql/key-comparison';
import { listKeySets } from '@millrace/connector/sql/key-sets';
import type { WriteRows } from '@millrace/connector/sql/matching';
import { decideMerge } from '@millrace/connector/sql/merge';
import type { ScratchTables } from '@millrace/connector/sql/scratch';
import type { KeySet, TableData, Write } from '@millrace/core';
import { join } from 'node:path';
import { findMetric } from '../format/manifest-schemas.js';
import type { PrimitiveField } from '../format/metadata.js';
import { decodeValue } from '../format/values.js';
import { filesThatMayMatch } from '../read/pruning.js';
import { FILE, POSITION } from '../read/scan.js';
import { listStoredFiles, type StoredFile } from '../read/stored-files.js';
import { deleteRows } from './deletes.js';
import type { SnapshotDraft } from './draft.js';
import type { WriteJob } from './job.js';
import { copyKeySet } from './key-sets.js';
import { copyToFile } from './local-files.js';
import { deleteByRoot, findFilesByRoot, withScratch } from './matching.js';
import { NarrowTable, VALIDITY_COLUMNS } from './narrow-table.js';

/** One table of a write: its incoming rows, and the snapshot that they go into. */
export interface TableWrite {
  readonly data: TableData;
  readonly draft: SnapshotDraft;
}

/** A local Parquet file that has at least one row. */
interface SavedRows {
  readonly path: string;
  readonly rowCount: number;
}

/** The `_mr_id`, `FILE` and `POSITION` of the stored root rows that have been deleted. */
export interface DeletedRoots extends SavedRows {
  /** The files that they were in. */
  readonly files: readonly StoredFile[];
  readonly deciding: readonly PrimitiveField[];
}

export interface Decision {
  /** The `_mr_id` of the incoming root rows to leave out. */
  readonly skipped?: SavedRows;
  readonly deleted?: DeletedRoots;
  /** For scd2, SQL for the time at which new versions start and old ones end. */
  readonly versionTime?: string;
  /** The rows of `HistoryDecision.validity`, which give the new versions times of their own. */
  readonly validity?: SavedRows;
}

/** Reads the scratch table that was made for a table or a key set. The shared SQL asks for no others. */
function getTable<Key>(tables: ReadonlyMap<Key, string>, key: Key): string {
  const table = tables.get(key);
  if (table === undefined) throw new Error('Matching asked for rows that were not copied.');
  return table;
}

class Decider {
  private readonly incomingTables = new Map<TableData, string>();
  private readonly storedTables = new Map<TableData, string>();
  private readonly keySetTables = new Map<KeySet, string>();
  private readonly rows: WriteRows = {
    incoming: async (table) => getTable(this.incomingTables, table),
    keySet: async (keySet) => getTable(this.keySetTables, keySet),
    stored: (table) => getTable(this.storedTables, table),
  };

  constructor(
    private readonly write: Write,
    private readonly root: NarrowTable,
    private readonly nested: readonly NarrowTable[],
    private readonly scratch: ScratchTables,
  ) {}

  async merge(): Promise<Decision> {
    const { write, root, nested, scratch } = this;
    await this.copyIncoming([root]);
    const { matching } = await this.findRootFiles([]);
    this.storedTables.set(root.data, await root.copyStored(matching));

    const { skipped, replaced } = await decideMerge({ ...write, tables: [root.data] }, scratch, this.rows);
    const { rootIds, deleted } = await this.deleteRoots(matching, replaced[0]!);
    if (deleted) {
      for (const table of nested) await deleteByRoot(table.draft, scratch, rootIds, table.field('_mr_root_id'));
    }
    return { skipped: skipped === undefined ? undefined : await this.save('skipped', skipped), deleted };
  }

  /** The versions that retire are only deleted here. The caller writes them again, with their end. */
  async keepHistory(now: Date): Promise<Decision> {
    const { write, root, nested, scratch } = this;
    const tables = [root, ...nested];
    await this.copyIncoming(tables);
    const { all, matching } = await this.findRootFiles(VALIDITY_COLUMNS);
    const validTo = root.field('_mr_valid_to');
    const activeFiles = matching.filter((file) => findMetric(file.null_value_counts, validTo.id) !== 0n);
    const active = await root.copyStored(activeFiles, '_mr_valid_to IS NULL');
    this.storedTables.set(root.data, active);
    for (const table of nested) {
      const link = table.field('_mr_root_id');
      const files = write.truncate ? [] : await findFilesByRoot(table.draft, scratch, active, link);
      this.storedTables.set(table.data, await table.copyStored(files, `_mr_root_id IN (SELECT _mr_id FROM ${active})`));
    }
    await this.addLatestTime(active, all);

    const narrowWrite = { ...write, tables: tables.map(({ data }) => data) };
    const { skipped, retired, moment, validity } = await decideHistory(narrowWrite, scratch, this.rows, now);
    const { deleted } = await this.deleteRoots(activeFiles, retired[0]!);
    const [{ micros }] = (await scratch.session.select(`SELECT epoch_us(${moment}) AS micros`)) as [{ micros: number }];
    return {
      skipped: await this.save('skipped', skipped),
      deleted,
      versionTime: `make_timestamptz(${micros})`,
      validity: validity === undefined ? undefined : await this.save('validity', validity),
    };
  }

  /** Copies the incoming rows of these tables, and the write's key sets. */
  private async copyIncoming(tables: readonly NarrowTable[]): Promise<void> {
    for (const table of tables) this.incomingTables.set(table.data, await table.copyIncoming());
    for (const keySet of listKeySets(this.write)) {
      this.keySetTables.set(keySet, await copyKeySet(this.scratch, keySet, this.root.draft.layout.mappings));
    }
  }

  /**
   * Lists the root table's files, and those among them that may hold an incoming or deleted key. They have statistics
   * for the keys and for `extraColumns`.
   */
  private async findRootFiles(extraColumns: readonly string[]): Promise<{ all: StoredFile[]; matching: StoredFile[] }> {
    const { write, root, scratch } = this;
    const { draft } = root;
    const { primaryKey, mergeKey, deletions = [], nullableKeys = [] } = write;
    const incoming = getTable(this.incomingTables, root.data);
    const searches = [
      { key: primaryKey, rows: incoming },
      { key: mergeKey, rows: incoming },
      ...deletions.map((deletion) => ({ key: deletion.key, rows: getTable(this.keySetTables, deletion) })),
    ].filter(({ key }) => key.length > 0);
    const fieldIds = root.fields([...searches.flatMap(({ key }) => key), ...extraColumns]).map(({ id }) => id);
    const all = write.truncate ? [] : await listStoredFiles(draft.table, fieldIds, draft.signal);
    // Without a merge key, scd2 retires every version that the load lacks, wherever it is.
    if (write.disposition === 'scd2' && mergeKey.length === 0) return { all, matching: all };

    const matching = new Set<StoredFile>();
    for (const { key, rows } of searches) {
      const nullable = root.fields(key.filter((name) => nullableKeys.includes(name)));
      const files = await filesThatMayMatch(scratch.session, draft.metadata, all, root.fields(key), rows, nullable);
      for (const file of files) matching.add(file);
    }
    return { all, matching: all.filter((file) => matching.has(file)) };
  }

  /**
   * New versions must start after every stored time, but retired versions were not copied. So one retired row with the
   * latest time in the files' bounds stands for them all.
   */
  private async addLatestTime(storedTable: string, files: readonly StoredFile[]): Promise<void> {
    const fields = this.root.fields(VALIDITY_COLUMNS);
    const bounds = files.flatMap((file) => fields.flatMap(({ id }) => findMetric(file.upper_bounds, id) ?? []));
    if (bounds.length === 0) return;
    const times = bounds.map((bytes) => decodeValue('long', bytes) as bigint);
    const latest = times.reduce((a, b) => (a > b ? a : b));
    await this.scratch.session.run(`INSERT INTO ${storedTable} (_mr_valid_to) VALUES (make_timestamptz(${latest}))`);
  }

  /** Deletes the stored root rows that meet the condition. `rootIds` is a scratch table that lists them. */
  private async deleteRoots(
    files: readonly StoredFile[],
    condition: string,
  ): Promise<{ rootIds: string; deleted: DeletedRoots | undefined }> {
    const { root, scratch } = this;
    const stored = getTable(this.storedTables, root.data);
    const rootIds = await scratch.keep(
      `SELECT _mr_id, ${FILE}, ${POSITION} FROM ${stored} AS ${STORED_ROW} WHERE ${condition} ORDER BY ${FILE}`,
    );
    const affected = await deleteRows(root.draft, scratch.session, files, rootIds);
    const saved = await this.save('deleted', rootIds);
    return { rootIds, deleted: saved && { ...saved, files: affected, deciding: root.deciding } };
  }

  /** Saves a scratch table to a file, which outlasts the connection. Returns `undefined` if the table is empty. */
  private async save(name: string, table: string): Promise<SavedRows | undefined> {
    const path = join(this.root.draft.job.folder, `${name}.parquet`);
    const rowCount = await copyToFile(this.scratch.session, `FROM ${table}`, path);
    return rowCount > 0 ? { path, rowCount } : undefined;
  }
}

/** Adds the write's deletes to the drafts, and says which rows to insert. The root table comes first in `tables`. */
export async function decide(write: Write, tables: readonly TableWrite[], job: WriteJob, now: Date): Promise<Decision> {
  const [root, ...nested] = tables;
  if (!root || (write.disposition !== 'merge' && write.disposition !== 'scd2')) return {};
  return withScratch(job, (scratch) => {
    const narrow = ({ data, draft }: TableWrite): NarrowTable => new NarrowTable(write, data, draft, scratch);
    const decider = new Decider(write, narrow(root), nested.map(narrow), scratch);
    return write.disposition === 'merge' ? decider.merge() : decider.keepHistory(now);
  });
}
