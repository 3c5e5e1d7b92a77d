// Reads a destination's rows a page at a time, and hashes their values.
import { collectIfTight, quoteName } from '@millrace/columnar';
import {
  arrowReader,
  JSON_NULL,
  keepFraction,
  pageLength,
  parseJson,
  PipelineError,
  splitBudget,
  type ColumnSchema,
  type SourcePage,
} from '@millrace/core';
import { jsonAsTextSql } from '../changes/stored-rows.js';
import { toPipelineError } from '../run/failure.js';
import { addColumn } from './column-digest.js';
import type { ComparedField } from './compared-schema.js';
import { askDestination, type DestinationDependencies } from './reread.js';
import type { RowSums } from './row-sums.js';
import { addValue } from './value-digest.js';

const MAX_STREAMED_ROWS = 16_384;
/** DuckDB streams no fewer rows than this at a time. */
const DUCKDB_CHUNK_ROWS = 2048;
/** A value takes about this many times its size in a row of a query's result. */
const RESULT_OVERHEAD = 4;

const aliasAt = (index: number): string => `_mr_${index}`;

/** A column, and its place among a query's results. */
export interface SelectedColumn {
  readonly index: number;
  readonly isJson: boolean;
}

export class StoredQuery {
  private readonly selected: string[] = [];

  constructor(
    private readonly from: string,
    private readonly conditions: readonly string[],
    /** The `_mr_id` that tells the results apart. */
    private readonly rowId: string,
  ) {}

  select(sql: string, isJson: boolean = false): SelectedColumn {
    const expression = isJson ? jsonAsTextSql(sql) : sql;
    if (!this.selected.includes(expression)) this.selected.push(expression);
    return { index: this.selected.indexOf(expression), isJson };
  }

  /** `prefix` is empty, or a table's alias and a dot. */
  selectColumn(prefix: string, { name, type }: Pick<ColumnSchema, 'name' | 'type'>): SelectedColumn {
    return this.select(prefix + quoteName(name), type === 'json');
  }

  /** Hands over the rows in any order. `rowBytes` is about what one takes. */
  async read(
    services: DestinationDependencies,
    rowBytes: number,
    take: (page: StoredPage) => void | Promise<void>,
  ): Promise<void> {
    const { client, settings, signal } = services;
    const takePage = async (page: SourcePage): Promise<void> => {
      signal.throwIfAborted();
      await take(new StoredPage(page));
      await collectIfTight(settings.memoryLimit);
    };
    const budget = splitBudget(settings);
    const fitsOneChunk = rowBytes * DUCKDB_CHUNK_ROWS < budget.duckDB / 2;
    if (!client.queryInPages || !fitsOneChunk)
      return this.readByIds(services, Math.ceil(budget.buffer / rowBytes / RESULT_OVERHEAD), takePage);
    const pageRows = Math.min(MAX_STREAMED_ROWS, Math.ceil(budget.page / rowBytes));
    await client.queryInPages(this.toSql([]), pageRows, takePage).catch((error: unknown) => {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    });
  }

  private toSql(more: readonly string[], selected: readonly string[] = this.selected): string {
    const conditions = [...this.conditions, ...more];
    const values = selected.map((sql, index) => `${sql} AS ${aliasAt(index)}`);
    const where = conditions.length > 0 ? ` WHERE ${conditions.join(' AND ')}` : '';
    return `SELECT ${values.join(', ')} FROM ${this.from}${where}`;
  }

  /** Where streaming cannot be used: finds the last id of each page, and then asks for the rows up to it. */
  private async readByIds(
    services: DestinationDependencies,
    pageRows: number,
    take: (page: SourcePage) => Promise<void>,
  ): Promise<void> {
    const { rowId } = this;
    let start: string[] = [];
    do {
      const after = start.map(() => `${rowId} > $1`);
      const findEnd = `${this.toSql(after, [rowId])} ORDER BY ${rowId} LIMIT 1 OFFSET ${pageRows - 1}`;
      const end = (await queryDestination(services, findEnd, start)).map((row) => String(row[aliasAt(0)]));
      const upTo = end.map(() => `${rowId} <= $${start.length + 1}`);
      const rows = await queryDestination(services, this.toSql([...after, ...upTo]), [...start, ...end]);
      await take({ kind: 'rows', rows });
      start = end;
    } while (start.length > 0);
  }
}

export function queryDestination(
  services: DestinationDependencies,
  sql: string,
  parameters: readonly string[] = [],
): Promise<Record<string, unknown>[]> {
  const query = services.client.query?.bind(services.client);
  if (query) return askDestination(services, () => query(sql, parameters));
  throw new PipelineError(
    'INVALID_OPTION',
    'Its stored rows cannot be compared, since this destination takes no queries.',
  );
}

function parseStoredJson(text: unknown): unknown {
  if (typeof text !== 'string') return text;
  try {
    return parseJson(text, keepFraction) ?? JSON_NULL;
  } catch {
    // Some databases let in text that is not JSON.
    return text;
  }
}

export class StoredPage {
  readonly length: number;

  constructor(private readonly page: SourcePage) {
    this.length = pageLength(page);
  }

  readValues({ index, isJson }: SelectedColumn): unknown[] {
    const { page, length } = this;
    let values: unknown[];
    if (page.kind === 'rows') {
      const alias = aliasAt(index);
      values = page.rows.map((row) => (row as Record<string, unknown>)[alias]);
    } else {
      const read = arrowReader(page.batch.schema.fields[index]!, page.batch.data.children[index]!, keepFraction);
      values = new Array<unknown>(length);
      for (let row = 0; row < length; row++) values[row] = read(row);
    }
    return isJson ? values.map(parseStoredJson) : values;
  }

  /** `columns` are the field's, in its order. */
  addField(sums: RowSums, field: ComparedField, columns: readonly SelectedColumn[]): void {
    const { page } = this;
    const [only] = columns;
    if (only && columns.length === 1 && !only.isJson && page.kind === 'arrow') {
      const { schema, data } = page.batch;
      if (addColumn(sums, field, schema.fields[only.index]!, data.children[only.index]!)) return;
    }
    const candidates = columns.map((column) => this.readValues(column));
    for (let row = 0; row < sums.length; row++) {
      let value: unknown = null;
      for (const values of candidates) value ??= values[row];
      addValue(sums, row, field, value);
    }
  }
}
