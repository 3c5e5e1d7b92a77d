import { importPeer, PipelineError, systemErrorCode, type SourcePage, type ReadContext } from '@millrace/core';
import type { Connection } from 'mysql2';
import type { Socket } from 'node:net';
import type { Address } from '../address.js';
import { RowPages } from '../row-pages.js';
import {
  CONNECT_TIMEOUT_MS,
  statementOf,
  type CatalogEntry,
  type ChooseColumns,
  type Dialect,
  type Relation,
  type Selection,
  type Session,
  type SqlColumn,
} from '../session.js';
import { columnOf, decoderOf, type ResultField } from './types.js';

type Cells = (Buffer | null)[];

/** As bytes, so that no option in the URL changes a value. */
const RAW = { rowsAsArray: true, typeCast: false, nestTables: false } as const;
/** The most that every server takes, in seconds. */
const LONGEST_WAIT = 2_147_483;
const ALL_ROWS = '18446744073709551615';
const ZONE = `'[+-][0-9]{2}:[0-9]{2}$'`;

// The server would otherwise give up on a reader that waits for its destination, and cut a result short without a word.
const SETTINGS = [
  'NAMES utf8mb4',
  "time_zone = '+00:00'",
  "sql_mode = ''",
  `sql_select_limit = ${ALL_ROWS}`,
  'sql_auto_is_null = 0',
  `net_write_timeout = ${LONGEST_WAIT}`,
  `wait_timeout = ${LONGEST_WAIT}`,
];

const dialect: Dialect = {
  quote: (name) => `\`${name.replaceAll('`', '``')}\``,
  literal: (text) => `'${text.replace(/['\\]/g, '$&$&')}'`,
  moment: (text) => `TIMESTAMP '${text}'`,
  bytewise: (sql) => `CAST(CONVERT(${sql} USING utf8mb4) AS BINARY)`,
  instantOf: (sql) =>
    `(CAST(REGEXP_REPLACE(REPLACE(${sql}, 'Z', ''), ${ZONE}, '') AS DATETIME(6)) - INTERVAL IF(${sql} REGEXP ${ZONE}, RIGHT(${sql}, 6), '0:0') HOUR_MINUTE)`,
  numberOf: (sql) => `CAST(${sql} AS DECIMAL(65,20))`,
  retype: (column, type) => ({ ...column, type, open: undefined, unheld: undefined }),
  // MariaDB ignores the ORDER BY of a subquery that has no LIMIT.
  subquery: (query) =>
    /\border\s+by\b/i.test(query) && !/\b(?:limit|fetch)\b/i.test(query) ? `${query}\nLIMIT ${ALL_ROWS}` : query,
};

/** The driver refuses a result with a name such as `__proto__`. */
const renamed = (sql: string, index: number): string => `${sql} AS c${index}`;

const schemaTest = (schema: string | undefined): string =>
  `table_schema = ${schema === undefined ? 'DATABASE()' : dialect.literal(schema)}`;

class MysqlSession implements Session {
  readonly dialect = dialect;
  /** A result is on its way, so the connection can only be cut. */
  private isBusy = true;
  private readonly cut = (): void => void (this.connection as unknown as { stream: Socket }).stream.destroy();

  constructor(
    private readonly connection: Connection,
    private readonly address: Address,
    private readonly signal: AbortSignal,
  ) {
    // Whatever is under way hears of a failure too.
    connection.on('error', () => {});
    signal.addEventListener('abort', this.cut);
  }

  async prepare(): Promise<void> {
    const version = String((await this.query('SELECT VERSION()'))[0]![0]);
    await this.run(
      `SET ${[...SETTINGS, `${version.includes('MariaDB') ? 'max_statement_time' : 'max_execution_time'} = 0`].join(', ')}`,
    );
    this.isBusy = false;
  }

  async list(schema: string | undefined): Promise<CatalogEntry[]> {
    this.checkSchema(schema);
    const rows = await this.query(
      `SELECT table_name, table_type FROM information_schema.tables WHERE ${schemaTest(schema)}`,
    );
    return rows.map(([name, type]) => ({ name: name!, isTable: type === 'BASE TABLE' || type === 'SYSTEM VERSIONED' }));
  }

  async begin({ table }: Relation): Promise<void> {
    if (table) this.checkSchema(table.schema);
    await this.run('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    await this.run('START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY');
  }

  async describe(relation: Relation, choose: ChooseColumns, isFull: boolean): Promise<SqlColumn[] | undefined> {
    const fieldsOf = async (list: string): Promise<ResultField[]> =>
      (await this.run(`SELECT ${list} FROM ${relation.from} LIMIT 0`)).fields;
    const listed = relation.table ? await this.columnsOf(relation) : (await fieldsOf('*')).map(({ name }) => [name]);
    if (!listed) return undefined;
    const chosen = choose(listed.map(([name]) => name!));
    const wanted = listed.filter(([name]) => chosen.has(name!));
    const fields = await fieldsOf(wanted.map(([name], index) => renamed(relation.column(name!), index)).join(', '));
    return wanted.map(([name, , nullable], index) => ({
      name: name!,
      isNotNull: isFull && nullable === 'NO',
      ...columnOf(fields[index]!, relation.column(name!)),
    }));
  }

  async primaryKey({ table }: Relation): Promise<string[]> {
    const tests = [schemaTest(table!.schema), `table_name = ${dialect.literal(table!.name)}`, "index_name = 'PRIMARY'"];
    return (
      await this.query(
        `SELECT column_name FROM information_schema.statistics WHERE ${tests.join(' AND ')} ORDER BY seq_in_index`,
      )
    ).flat() as string[];
  }

  async query(sql: string): Promise<(string | null)[][]> {
    return (await this.run(sql)).rows.map((cells) => cells.map((cell) => cell && cell.toString()));
  }

  async *read(selection: Selection, context: ReadContext): AsyncGenerator<SourcePage> {
    const pages = new RowPages(
      selection.columns,
      selection.columns.map((column) => decoderOf(column, context)),
      context,
    );
    this.isBusy = true;
    const sql = statementOf(
      selection,
      selection.columns.map(({ select }, index) => renamed(select, index)),
    );
    const stream = this.connection.query({ sql, ...RAW }).stream();
    // A lost connection is not told to the stream.
    this.connection.on('error', (error) => stream.destroy(error));
    for await (const cells of stream.on('error', () => {})) if (pages.add(cells as Cells)) yield* pages.take();
    this.isBusy = false;
    yield* pages.take();
  }

  async close(): Promise<void> {
    if (!this.isBusy && !this.signal.aborted) await new Promise((resolve) => this.connection.end(resolve));
    else this.cut();
    this.signal.removeEventListener('abort', this.cut);
  }

  private checkSchema(schema: string | undefined): void {
    const { owner, database } = this.address;
    if (schema === undefined && !database)
      throw new PipelineError(
        'INVALID_OPTION',
        `${owner}: name the database at the end of "url", or give it as "schema".`,
      );
  }

  private columnsOf({ from }: Relation): Promise<(string | null)[][] | undefined> {
    return this.query(`SHOW COLUMNS FROM ${from}`).catch((error: unknown) =>
      systemErrorCode(error) === 'ER_NO_SUCH_TABLE' ? undefined : Promise.reject(error),
    );
  }

  private run(sql: string): Promise<{ rows: Cells[]; fields: ResultField[] }> {
    return new Promise((resolve, reject) => {
      this.connection.query({ sql, ...RAW }, (error, rows, fields) => {
        if (error) reject(error);
        else resolve({ rows: rows as unknown as Cells[], fields: fields as unknown as ResultField[] });
      });
    });
  }
}

export async function openMysql(address: Address, signal: AbortSignal): Promise<Session> {
  const { default: mysql } = await importPeer(address.owner, 'mysql2', () => import('mysql2'));
  signal.throwIfAborted();
  // No server may ask for a local file.
  const connection = mysql.createConnection({
    uri: address.location,
    connectTimeout: CONNECT_TIMEOUT_MS,
    enableKeepAlive: true,
    flags: ['-LOCAL_FILES'],
  });
  const session = new MysqlSession(connection, address, signal);
  try {
    await session.prepare();
    return session;
  } catch (error) {
    await session.close();
    throw error;
  }
}
