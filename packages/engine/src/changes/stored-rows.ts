// Copies the stored rows that patches build on from the destination into local files.
import { quoteName } from '@millrace/columnar';
import {
  describeType,
  estimateBytes,
  PipelineError,
  splitBudget,
  type ColumnSchema,
  type QueryParameter,
  type Settings,
} from '@millrace/core';
import { SideTableWriter } from '../extract/output/key-sets.js';
import type { PackageFiles } from '../extract/output/package-files.js';
import { convert, type CellValue, type ScalarValue } from '../normalize/values/convert.js';
import { matchSql, MAX_COMPOUND_KEYS, MAX_KEY_BYTES, MAX_SIMPLE_KEYS } from '../packages/key-match.js';
import type { Part } from '../packages/manifest.js';

type ResultRow = Record<string, unknown>;
export type RunQuery = (sql: string, parameters: readonly QueryParameter[]) => Promise<ResultRow[]>;

/** The links of a stored row. The copies have them under these names, since a part's own links are integers. */
export const STORED_ID: ColumnSchema = { name: '_mr_stored_id', type: 'text' };
export const STORED_PARENT_ID: ColumnSchema = { name: '_mr_stored_parent_id', type: 'text' };
export const STORED_LIST_INDEX: ColumnSchema = { name: '_mr_stored_list_idx', type: 'bigint' };

/** Nothing tells how large stored rows are, so queries start small and grow while their results fit the buffers. */
const FIRST_BATCH_KEYS = 16;
const BATCH_GROWTH = 8;

/** JSON is read as text, since `query` would round its long fractions. ClickHouse cannot cast a null. */
export const jsonAsTextSql = (sql: string): string =>
  `CASE WHEN ${sql} IS NULL THEN NULL ELSE CAST(COALESCE(${sql}, 'null') AS VARCHAR) END`;

const selectSql = ({ name, type }: ColumnSchema): string =>
  type === 'json' ? jsonAsTextSql(quoteName(name)) : quoteName(name);

function toCell(value: unknown, column: ColumnSchema): CellValue | undefined {
  if (value === null || value === undefined) return undefined;
  if (column.type === 'json') return value as string;
  const cell = convert(value as ScalarValue, column.type, column, undefined);
  if (cell !== undefined) return cell;
  throw new PipelineError(
    'DESTINATION_FAILED',
    `A patch must keep a stored value of "${column.name}" that does not read back as ${describeType(column)}. ` +
      'Load the table anew with refresh: true.',
  );
}

/** The copy of some rows of one table. */
export class StoredTableCopy {
  private readonly columns: readonly ColumnSchema[];
  private readonly selected: readonly string[];
  private readonly writer: SideTableWriter;

  constructor(
    private readonly table: { name: string; parent?: string; columns: readonly ColumnSchema[]; hasVersions: boolean },
    files: PackageFiles,
    settings: Settings,
  ) {
    const links = table.parent ? ['_mr_id', '_mr_parent_id', '_mr_list_idx'] : ['_mr_id'];
    this.columns = [...[STORED_ID, STORED_PARENT_ID, STORED_LIST_INDEX].slice(0, links.length), ...table.columns];
    this.selected = [...links, ...table.columns.map(selectSql)].map((sql, index) => `${sql} AS _mr_${index}`);
    this.writer = new SideTableWriter(this.columns, false, files, settings);
  }

  /** Copies the rows that have one of these keys. Gives their ids, and the memory that they took. */
  async copy(
    query: RunQuery,
    keyColumns: readonly string[],
    keys: readonly QueryParameter[][],
  ): Promise<{ ids: string[]; bytes: number }> {
    const [condition, parameters] = matchSql(keyColumns, keys);
    const where = this.table.hasVersions ? `(${condition}) AND _mr_valid_to IS NULL` : condition;
    const sql = `SELECT ${this.selected.join(', ')} FROM ${quoteName(this.table.name)} WHERE ${where}`;
    const rows = await query(sql, parameters);
    let bytes = 0;
    for (const row of rows) {
      const cells = this.columns.map((column, index) => toCell(row[`_mr_${index}`], column));
      this.writer.add(cells, 0);
      bytes += estimateBytes(row);
    }
    await this.writer.partWriter.flush();
    return { ids: rows.map((row) => row._mr_0 as string), bytes };
  }

  async finish(): Promise<Part[]> {
    await this.writer.partWriter.seal();
    return this.writer.partWriter.parts;
  }
}

export interface StoredRowsRequest {
  readonly root: StoredTableCopy;
  readonly nested: readonly StoredTableCopy[];
  readonly keyColumns: readonly string[];
  readonly keys: AsyncIterable<QueryParameter[]>;
  readonly query: RunQuery;
  readonly settings: Settings;
}

/** Copies the root rows with these keys, and their rows in the nested tables. */
export async function copyStoredRows(request: StoredRowsRequest): Promise<void> {
  const { root, nested, keyColumns, query, settings } = request;
  let batch: QueryParameter[][] = [];
  let batchSize = FIRST_BATCH_KEYS;
  let keyBytes = 0;
  let isSimple = keyColumns.length === 1;

  async function copyBatch(): Promise<void> {
    const copied = await root.copy(query, keyColumns, batch);
    const rootIds = copied.ids.map((id) => [id]);
    let { bytes } = copied;
    if (rootIds.length > 0) {
      for (const table of nested) bytes += (await table.copy(query, ['_mr_root_id'], rootIds)).bytes;
    }
    const growth = Math.min(BATCH_GROWTH, splitBudget(settings).buffer / bytes);
    batchSize = Math.ceil(batch.length * growth);
    batch = [];
    keyBytes = 0;
  }

  for await (const key of request.keys) {
    // A null makes the statement a chain of ORs, as a compound key does. It sorts first, so its batch is small.
    isSimple &&= key[0] !== null;
    batch.push(key);
    keyBytes += estimateBytes(key);
    const maxKeys = Math.min(batchSize, isSimple ? MAX_SIMPLE_KEYS : MAX_COMPOUND_KEYS);
    if (batch.length >= maxKeys || keyBytes >= MAX_KEY_BYTES) await copyBatch();
  }
  if (batch.length > 0) await copyBatch();
}
