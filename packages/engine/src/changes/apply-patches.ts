// Rewrites a table's rows in a package so that each patched row is whole. Its other values come from its earlier
// versions in the package, or from the destination.
import type { DuckDBConnection } from '@duckdb/node-api';
import { leaseEmbedded, queryPages, queryRows, quoteName } from '@millrace/columnar';
import {
  DELETED_AT_COLUMN,
  PipelineError,
  splitBudget,
  type ColumnSchema,
  type QueryParameter,
  type Schema,
  type TableSchema,
} from '@millrace/core';
import type { TablePart } from '../extract/output/root-output.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import { toStoredSchema, type BufferedTable } from '../normalize/schema/buffered-tables.js';
import { toKeyParameters } from '../packages/key-match.js';
import { isStaged, type Part } from '../packages/manifest.js';
import { partColumnSql, estimatePlainBytes } from '../packages/part-sql.js';
import { toPipelineError } from '../run/failure.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { findCoverage, type PatchCoverage } from './patch-coverage.js';
import {
  adoptChildrenSql,
  aliasColumns,
  completeRowsSql,
  numberSurvivorsSql,
  PARENT_ID,
  ROW_ID,
  selectParts,
  storedKeysSql,
  traceVersionsSql,
  type LatestValue,
  type PartSelection,
} from './patch-sql.js';
import {
  copyStoredRows,
  STORED_ID,
  STORED_LIST_INDEX,
  STORED_PARENT_ID,
  StoredTableCopy,
  type RunQuery,
} from './stored-rows.js';
import { MISSING_ROW, SHAPE_COLUMN, type TableChanges } from './table-changes.js';

/** What completing patches takes from the run, to read the stored rows. */
export type ChangeDependencies = Pick<
  Session,
  'pipeline' | 'settings' | 'abilities' | 'scratch' | 'client' | 'destination' | 'signal' | 'recorder' | 'store'
>;

export interface PatchJob {
  readonly table: TableChanges;
  /** The schema of the table's stored rows, unless it has none or the package removes them. */
  readonly stored: Schema | undefined;
  /** False while earlier packages wait to load. */
  readonly isStoredCurrent: boolean;
  readonly resource: RunningResource;
  readonly services: ChangeDependencies;
}

/** DuckDB holds the rows that it completes in memory, a few times over, so it takes them in batches of this share. */
const BATCH_MEMORY_SHARE = 1 / 16;
/** What a row costs DuckDB for each column while it is being completed. */
const AGGREGATE_BYTES = 48;
const KEY_PAGE_ROWS = 2048;

/** The root table or a nested one, with its rows in the package and the copies of its stored rows. */
interface PatchedTable {
  readonly buffered: BufferedTable;
  readonly schema: TableSchema;
  /** The columns that have a type. The others hold only nulls. */
  readonly columns: readonly ColumnSchema[];
  readonly incoming: readonly Part[];
  stored: readonly Part[];
}

const listAliases = (selections: readonly PartSelection[]): string[] => selections.map(([alias]) => alias);

const totalBytes = (parts: readonly Part[]): number => parts.reduce((sum, part) => sum + estimatePlainBytes(part), 0);

/** Gives the columns in their stored types, which this load may alter. It leaves out those in which no row has a value. */
function filterToStoredColumns(stored: Schema, table: string, columns: readonly ColumnSchema[]): ColumnSchema[] {
  const typed = stored.tables.find(({ name }) => name === table)?.columns.filter(({ untyped }) => !untyped) ?? [];
  return columns.flatMap((column) => typed.find(({ name }) => name === column.name) ?? []);
}

class PatchApplier {
  private readonly coverage: PatchCoverage;
  private readonly keyColumns: readonly ColumnSchema[];
  private readonly keys: readonly PartSelection[];
  private readonly isHistory: boolean;

  constructor(
    private readonly job: PatchJob,
    private readonly root: PatchedTable,
    private readonly nested: readonly PatchedTable[],
    private readonly connection: DuckDBConnection,
  ) {
    const { output, shapes, keyPaths } = job.table;
    const schema = { tables: [root, ...nested].map((table) => table.schema) };
    this.coverage = findCoverage(schema, shapes, job.resource.settings);
    const keyNames = keyPaths.map((path) => output.evolution.findRootField(path)?.column?.name);
    // A nullable key that has only held nulls has no type yet, and tells no rows apart.
    this.keyColumns = root.columns.filter(({ name }) => keyNames.includes(name));
    this.isHistory = output.history !== undefined;
    this.keys = aliasColumns('k', this.keyColumns);
  }

  async run(): Promise<void> {
    const { output } = this.job.table;
    const { root, keys, connection, isHistory } = this;
    const patches = await output.takeKeyParts('patches');
    const moves = await output.takeKeyParts('moves');
    const tables = [root, ...this.nested];
    this.checkIsLocal([
      ...tables.flatMap(({ incoming }) => incoming),
      ...patches,
      ...moves,
      ...output.orderedDeletions,
    ]);

    const byKey = (parts: readonly Part[]): string => this.select(parts, [['id', ROW_ID], ...keys]);
    await connection.run(
      traceVersionsSql({
        keys: listAliases(keys),
        rows: byKey(root.incoming),
        patches: this.select(patches, [
          ['id', ROW_ID],
          ['shape', SHAPE_COLUMN],
        ]),
        moves: byKey(moves),
        deletions: byKey(output.orderedDeletions),
        isHistory,
      }),
    );
    if (this.job.stored) await this.copyStored(this.job.stored);
    const storedKeys = this.select(root.stored, [['source_id', STORED_ID], ...keys]);
    await connection.run(numberSurvivorsSql(listAliases(keys), storedKeys, isHistory));
    await this.rejectMissing();

    const inputs = tables.flatMap(({ incoming, stored }) => [...incoming, ...stored]);
    await this.writeCompleteRows(totalBytes(inputs));
    await output.files.discard([...inputs, ...patches, ...moves]);
  }

  private select(parts: readonly Part[], selections: readonly PartSelection[]): string {
    return selectParts(this.job.table.output.files.folder, parts, selections);
  }

  private tooLarge(bytes: number): PipelineError {
    const what = `Applying the patches to "${this.root.schema.name}"`;
    return this.job.services.scratch.exceeded(what, bytes, 'Raise "storageLimit", or give checkpoints more often.');
  }

  /** A part that has moved to the destination's staging, for lack of disk, cannot be rewritten here. */
  private checkIsLocal(parts: readonly Part[]): void {
    if (parts.some(isStaged)) throw this.tooLarge(totalBytes(parts));
  }

  private async *listKeysToReadBack(columns: readonly ColumnSchema[]): AsyncGenerator<QueryParameter[]> {
    const sql = storedKeysSql(
      columns.map((column) => `k${this.keyColumns.findIndex(({ name }) => name === column.name)}`),
    );
    for await (const page of queryPages<Record<string, QueryParameter>>(this.connection, sql, [], KEY_PAGE_ROWS))
      for (const row of page) yield toKeyParameters(row, columns, this.job.services.abilities);
  }

  private readonly queryDestination: RunQuery = async (sql, parameters) => {
    const { services, resource } = this.job;
    const { client, scratch } = services;
    const problem = `A patch of "${this.root.schema.name}" needs the row that is stored`;
    if (!this.job.isStoredCurrent)
      throw new PipelineError('INVALID_OPTION', `${problem}, and earlier packages have not loaded. Call load() first.`);
    const query = client.query?.bind(client);
    if (!query) throw new PipelineError('INVALID_OPTION', `${problem}, and this destination takes no queries.`);
    const { buffer } = splitBudget(services.settings);
    if (scratch.room < buffer) throw this.tooLarge(buffer);
    return withRetries(services, resource.spec.name, () => query(sql, parameters)).catch((error: unknown) => {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    });
  };

  /** Copies only the columns and nested tables that some patch leaves out. */
  private async copyStored(stored: Schema): Promise<void> {
    const { root, coverage, keyColumns } = this;
    const { settings } = this.job.resource;
    const openCopy = (
      { schema, columns }: PatchedTable,
      isWanted: (column: ColumnSchema) => boolean,
    ): StoredTableCopy => {
      const copied = filterToStoredColumns(stored, schema.name, columns).filter(isWanted);
      return new StoredTableCopy(
        { ...schema, columns: copied, hasVersions: this.isHistory && !schema.parent },
        this.job.table.output.files,
        settings,
      );
    };
    const storedKey = filterToStoredColumns(stored, root.schema.name, keyColumns);
    // A table that lacks its key's columns has only been declared, and has no rows.
    if (storedKey.length === 0) return;
    const rootCopy = openCopy(
      root,
      (column) => keyColumns.some(({ name }) => name === column.name) || coverage.columns.has(column.name),
    );
    const nestedCopies = this.nested
      .filter(({ buffered, schema }) => buffered.isStored && coverage.tables.has(schema.name))
      .map((table) => ({ table, copy: openCopy(table, () => true) }));

    await copyStoredRows({
      root: rootCopy,
      nested: nestedCopies.map(({ copy }) => copy),
      keyColumns: storedKey.map(({ name }) => name),
      keys: this.listKeysToReadBack(storedKey),
      query: this.queryDestination,
      settings,
    });
    root.stored = await rootCopy.finish();
    for (const { table, copy } of nestedCopies) table.stored = await copy.finish();
  }

  /** A query for the complete root rows of the survivors that meet a condition, with `more` beside their columns. */
  private completeRoots(condition: string, more: readonly LatestValue[]): string {
    const { root, coverage } = this;
    const columns = aliasColumns('c', root.columns);
    const inputs = {
      rows: this.select(root.incoming, [['id', ROW_ID], ...columns]),
      stored: this.select(root.stored, [['source_id', STORED_ID], ...columns]),
      columns: listAliases(columns),
      isHistory: this.isHistory,
    };
    const values = root.columns.map(({ name }, index) => ({
      alias: `c${index}`,
      source: `c${index}`,
      shapes: coverage.columns.get(name),
    }));
    return completeRowsSql(inputs, [...values, ...more], condition);
  }

  /** Reports as bad rows the patches that have no earlier row to complete them. */
  private async rejectMissing(): Promise<void> {
    const { table, resource } = this.job;
    const named = this.root.columns.map(({ name }, index) => `c${index} AS ${quoteName(name)}`);
    const sql = `SELECT ${named.join(', ')} FROM (${this.completeRoots('number IS NULL', [])})`;
    for await (const page of queryPages(this.connection, sql, [], KEY_PAGE_ROWS)) {
      // A row that is not there needs no mark.
      for (const row of page.filter((each) => !each[DELETED_AT_COLUMN])) {
        const keyNames = this.keyColumns.map(({ name }) => name);
        resource.badRows.reject({ position: table.locate('patch', row, keyNames), reason: MISSING_ROW, row });
      }
    }
  }

  private async writeCompleteRows(inputBytes: number): Promise<void> {
    const { settings } = this.job.resource;
    if (inputBytes > this.job.services.scratch.room) throw this.tooLarge(inputBytes);
    const [{ total = 0 } = {}] = await queryRows<{ total?: number }>(
      this.connection,
      'SELECT coalesce(max(number) + 1, 0) AS total FROM numbered_survivors',
    );
    const rowBytes = inputBytes / total + this.root.columns.length * AGGREGATE_BYTES;
    const batchRows = Math.ceil((splitBudget(settings).duckDB * BATCH_MEMORY_SHARE) / rowBytes);
    if (this.isHistory) this.root.buffered.firstId = 0;
    for (let first = 0; first < total; first += batchRows)
      await this.writeBatch(first, Math.min(first + batchRows, total) - 1);
  }

  /**
   * Writes the survivors with these numbers. Each table's rows are first made as `complete_N`, for its children to
   * join.
   */
  private async writeBatch(first: number, last: number): Promise<void> {
    const { root, nested, coverage, connection } = this;
    // Each list of a row comes whole from one of its versions, the donor.
    const donors = nested.map(({ schema }, index) => ({
      alias: `donor_${index}`,
      source: 'source_id',
      shapes: coverage.tables.get(schema.name),
    }));
    const roots = this.completeRoots(`number BETWEEN ${first} AND ${last}`, donors);
    await connection.run(`
      CREATE OR REPLACE TEMP TABLE complete_root AS
      SELECT number - ${first} AS _mr_id, number - ${first} AS _mr_root_id, * FROM (${roots})`);
    // In a history, the id of a bad patch stays unused.
    const parts = [{ ...(await this.copyOut(root, 'complete_root', ['_mr_id'])), ids: last - first + 1 }];

    for (const [index, table] of nested.entries()) {
      const parentIndex = nested.findIndex(({ schema }) => schema.name === table.schema.parent);
      const [parent, donor] =
        parentIndex < 0 ? ['complete_root', `donor_${index}`] : [`complete_${parentIndex}`, 'source_id'];
      const columns = listAliases(aliasColumns('c', table.columns));
      const children = adoptChildrenSql(parent, donor, this.selectCandidates(table), columns);
      await connection.run(`CREATE OR REPLACE TEMP TABLE complete_${index} AS ${children}`);
      parts.push(
        await this.copyOut(table, `complete_${index}`, ['_mr_id', '_mr_parent_id', '_mr_root_id', '_mr_list_idx']),
      );
    }
    await this.job.table.output.addParts(parts);
  }

  /** A nested table's rows from the package and from the destination. The union makes text of the package's ids. */
  private selectCandidates({ incoming, stored, columns }: PatchedTable): string {
    const values = aliasColumns('c', columns);
    const fromPackage = this.select(incoming, [
      ['source_id', ROW_ID],
      ['source_parent', PARENT_ID],
      ['list_index', '_mr_list_idx'],
      ...values,
    ]);
    const fromDestination = this.select(stored, [
      ['source_id', STORED_ID],
      ['source_parent', STORED_PARENT_ID],
      ['list_index', STORED_LIST_INDEX],
      ...values,
    ]);
    return `FROM (${fromPackage}) UNION ALL FROM (${fromDestination})`;
  }

  private async copyOut(
    { buffered, schema, columns }: PatchedTable,
    from: string,
    links: readonly string[],
  ): Promise<TablePart> {
    const values = columns.map(({ name }, index) => `c${index} AS ${partColumnSql(name)}`);
    const sql = `SELECT ${[...links, ...values].join(', ')} FROM ${from} ORDER BY _mr_id`;
    const types = columns.map(({ name, type, precision, scale }) => ({ name, type, precision, scale }));
    const part = await this.job.table.output.files.copy(this.connection, schema.name, types, sql);
    return { table: buffered, part, ids: part.rows };
  }
}

export async function applyPatches(job: PatchJob): Promise<void> {
  const { output } = job.table;
  const partsByTable = await output.takeRowParts();
  const [root, ...nested] = [...partsByTable].flatMap(([buffered, incoming]): PatchedTable[] =>
    toStoredSchema([buffered]).tables.map((schema) => {
      const columns = schema.columns.filter(({ untyped }) => !untyped);
      return { buffered, schema, columns, incoming, stored: [] };
    }),
  );
  if (!root) return;
  const lease = await leaseEmbedded(job.resource.settings, job.resource.signal);
  try {
    await new PatchApplier(job, root, nested, lease.connection).run();
  } finally {
    lease.release();
  }
}
