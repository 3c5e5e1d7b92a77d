// To commit, DuckDB reads a transaction's new rows 2,048 at a time, however large they are. So many heavy rows cannot
// go in by one transaction. They go into drafts instead: copies of their tables, which are filled piece by piece and
// take the tables' places in the load's own transaction. Until then no table changes.
import type { Load, SqlDataset, TableData, Write } from '@millrace/connector';
import { foreignTableError, migrateTable } from '@millrace/connector/sql/ddl';
import { applyWrite } from '@millrace/connector/sql/write';
import { quoteName, quoteText } from '@millrace/columnar';
import { VECTOR_ROWS, type Budget } from '@millrace/core';
import { DuckDBDataset } from './dataset.js';
import { withoutIndexes } from './indexes.js';
import { QueriedRows } from './queried-rows.js';

const DRAFT_PREFIX = '_mr_draft_';
/** A table's definition up to the end of its name. */
const DEFINITION_START = /^CREATE TABLE (?:"[^"]*"|[^"(])+/;
/** DuckDB holds a transaction's heavy rows about this many times over. */
const HEAVY_COPIES = 3;
/** The share of DuckDB's memory that one row group may take. */
const ROW_GROUP_SHARE = 0.6;

const IS_TABLE = 'database_name = $1 AND lower(schema_name) = lower($2) AND lower(table_name) = lower($3)';

/** Whether DuckDB can write the table's rows out as they come, and so holds only one row group of them. */
async function fillsRowGroups(table: TableData, budget: Budget): Promise<boolean> {
  if (table.rowCount < VECTOR_ROWS || table.rowBytes <= budget.heavyRow) return false;
  for await (const { rowBytes } of table.queries()) {
    if (rowBytes * VECTOR_ROWS > budget.duckDB * ROW_GROUP_SHARE) return false;
  }
  return true;
}

/** Whether a write has more heavy rows than one transaction can hold. */
async function outgrowsTransaction({ tables }: Write, budget: Budget): Promise<boolean> {
  let heldBytes = 0;
  for (const table of tables) {
    if (table.heavyBytes && !(await fillsRowGroups(table, budget))) heldBytes += table.heavyBytes;
  }
  return heldBytes * HEAVY_COPIES > budget.duckDB;
}

/**
 * Whether a table's rows can be split into pieces. Committing those one by one also helps light rows: DuckDB holds each
 * block that it could not fill until the commit, and with many text columns that may be nearly all of them.
 */
async function hasPieces({ tables }: Write): Promise<boolean> {
  for (const table of tables) {
    if (table.rowCount > VECTOR_ROWS) return true;
    for await (const { rowCount } of table.pieces?.() ?? []) if (rowCount < table.rowCount) return true;
  }
  return false;
}

/** A dataset in which each table's name stands for its draft. */
class DraftDataset extends DuckDBDataset {
  override table(name: string): string {
    return super.table(DRAFT_PREFIX + name);
  }

  /** A draft has no index to set aside. */
  override aroundRetype(_table: string, _columns: readonly string[], alter: () => Promise<void>): Promise<void> {
    return alter();
  }
}

/** SQL for about the bytes in a row of the table. Every value takes 16 bytes in a vector, apart from its text. */
async function rowBytesSql(dataset: SqlDataset, table: string): Promise<string> {
  const types = await dataset.columnTypes(table);
  const lengths = [...types].flatMap(([name, type]) => {
    if (type === 'BLOB') return `octet_length(${quoteName(name)})`;
    return type === 'VARCHAR' || type === 'JSON' ? `strlen(${quoteName(name)})` : [];
  });
  return `list_sum([${[16 * types.size, ...lengths].join(', ')}])`;
}

/** The drafts of one load. Use them within `exclusively`, so that a dataset has only one load's at a time. */
export class Drafts {
  private readonly drafts: DraftDataset;

  constructor(
    private readonly dataset: DuckDBDataset,
    private readonly budget: Budget,
  ) {
    this.drafts = new DraftDataset(dataset.connection, dataset.database, dataset.name);
  }

  /** Picks the writes that need drafts. If memory `hasRunShort`, that is also all those that can be split. */
  async pickWrites(writes: readonly Write[], hasRunShort: boolean): Promise<Write[]> {
    const picked: Write[] = [];
    for (const write of writes) {
      if (!this.dataset.database.isBudgeted) continue;
      const isTooLarge = (await outgrowsTransaction(write, this.budget)) || (hasRunShort && (await hasPieces(write)));
      if (isTooLarge && !(await this.hasTriggers(write))) picked.push(write);
    }
    return picked;
  }

  /** Applies the write to copies of its tables. Call it outside a transaction. */
  async build(write: Write, load: Load): Promise<void> {
    const { drafts } = this;
    const existing = await this.dataset.tableNames();
    await drafts.create();
    for (const table of write.tables) {
      if (existing.has(drafts.dialect.foldName(table.name))) await this.copy(table, write.truncate);
      await migrateTable(drafts, write, table, existing);
    }
    await applyWrite(write, {
      dataset: drafts,
      openIncoming: (scratch) => new QueriedRows(drafts, scratch, write, { maxCopyBytes: 0, commitsPieces: true }),
      existing,
      load,
      now: new Date(),
    });
  }

  /** Puts the write's drafts in their tables' places. Call it inside the load's transaction. */
  async swap({ tables }: Write): Promise<void> {
    const { dataset } = this;
    for (const { name } of tables) {
      const comments = await this.listCommentStatements(name);
      await withoutIndexes(dataset, { catalog: dataset.database.catalog, table: name, columns: [] }, async () => {
        await dataset.run(`DROP TABLE IF EXISTS ${dataset.table(name)}`);
        await dataset.run(`ALTER TABLE ${this.drafts.table(name)} RENAME TO ${quoteName(name)}`);
        for (const statement of comments) await dataset.run(statement);
      });
    }
  }

  /** Removes the drafts of a run that died, which would otherwise keep rows that are since dropped or masked. */
  async clearLeftovers(): Promise<void> {
    const names = [...(await this.dataset.tableNames())];
    if (names.some((name) => name.startsWith(DRAFT_PREFIX))) await this.clear();
  }

  async clear(): Promise<void> {
    const { dataset } = this;
    const drafts = await dataset.select<{ name: string }>(
      `SELECT table_name AS name FROM duckdb_tables()
       WHERE database_name = $1 AND lower(schema_name) = lower($2) AND starts_with(table_name, $3)`,
      [dataset.database.catalog, dataset.name, DRAFT_PREFIX],
    );
    for (const { name } of drafts) await dataset.run(`DROP TABLE ${dataset.table(name)}`);
    dataset.forgetTables();
  }

  /** A trigger would not fire for a draft's rows, and would go with its table. */
  private async hasTriggers({ tables }: Write): Promise<boolean> {
    for (const { name } of tables) {
      const triggers = await this.selectAbout(name, 'SELECT trigger_name FROM duckdb_triggers()');
      if (triggers.length > 0) return true;
    }
    return false;
  }

  private selectAbout<Row>(table: string, selection: string): Promise<Row[]> {
    const { dataset } = this;
    return dataset.select<Row>(`${selection} WHERE ${IS_TABLE}`, [dataset.database.catalog, dataset.name, table]);
  }

  /** Makes the draft by the table's own definition, which keeps its defaults and constraints. */
  private async copy({ name }: TableData, isEmptied: boolean): Promise<void> {
    const { dataset, drafts } = this;
    const [stored] = await this.selectAbout<{ sql: string }>(name, 'SELECT sql FROM duckdb_tables()');
    if (!stored) throw foreignTableError(name);
    await dataset.run(stored.sql.replace(DEFINITION_START, () => `CREATE TABLE ${drafts.table(name)}`));
    if (isEmptied) return;
    const ranges = await dataset.select<Record<'first' | 'last', number>>(
      `SELECT min(id) AS first, max(id) AS last FROM (
         SELECT id, sum(bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) // ${this.budget.piece} AS piece
         FROM (SELECT rowid AS id, ${await rowBytesSql(dataset, name)} AS bytes FROM ${dataset.table(name)})
       ) GROUP BY piece ORDER BY piece`,
    );
    for (const { first, last } of ranges) {
      await dataset.run(
        `INSERT INTO ${drafts.table(name)} FROM ${dataset.table(name)} WHERE rowid BETWEEN ${first} AND ${last}`,
      );
      await dataset.checkpoint();
    }
  }

  private async listCommentStatements(name: string): Promise<string[]> {
    type Comment = { column?: string; comment: string | null };
    const table = this.dataset.table(name);
    const comments = [
      ...(await this.selectAbout<Comment>(name, 'SELECT comment FROM duckdb_tables()')),
      ...(await this.selectAbout<Comment>(name, 'SELECT column_name AS "column", comment FROM duckdb_columns()')),
    ];
    return comments.flatMap(({ column, comment }) => {
      const subject = column === undefined ? `TABLE ${table}` : `COLUMN ${table}.${quoteName(column)}`;
      return comment === null ? [] : `COMMENT ON ${subject} IS ${quoteText(comment)}`;
    });
  }
}
