import {
  importPeer,
  PipelineError,
  systemErrorCode,
  type OpenTransactions,
  type SourcePage,
  type ReadContext,
} from '@millrace/connector';
import type { Connection, ConnectionOptions } from 'mysql2';
import type { Socket } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import type { DatabaseAddress } from '../address.js';
import { parseAge, UNKNOWN_TRANSACTIONS } from '../open-transactions.js';
import { RowPageBuilder } from '../row-pages.js';
import {
  CONNECT_TIMEOUT_MS,
  buildSelect,
  firstRow,
  type CatalogEntry,
  type ChooseColumns,
  type PendingRowSearch,
  type Relation,
  type SqlSelection,
  type DatabaseSession,
  type SqlColumn,
  type TableRelation,
} from '../session.js';
import { ALL_ROWS, dialect } from './dialect.js';
import { compareWithDirtyRead } from './pending-rows.js';
import { isTlsFailure, readMysqlTls } from './tls.js';
import { dropDisplayWidth, planRead, createDecoder, type MysqlField } from './types.js';

type MysqlRow = (Buffer | null)[];

/** Asks for values as bytes, so that no option in the URL changes a value. */
const RAW_RESULTS = { rowsAsArray: true, typeCast: false, nestTables: false } as const;
/** The longest timeout that every server takes. */
const MAX_TIMEOUT_SECONDS = 2_147_483;
/** MariaDB takes a table's time from a file, whose clock may lag by this much. */
const CLOCK_TICK_MS = 10;

// Without these, the server would give up on a reading that waits for its destination, or silently shorten a result.
const SETTINGS = [
  'NAMES utf8mb4',
  "time_zone = '+00:00'",
  "sql_mode = ''",
  `sql_select_limit = ${ALL_ROWS}`,
  'sql_auto_is_null = 0',
  `net_write_timeout = ${MAX_TIMEOUT_SECONDS}`,
  `wait_timeout = ${MAX_TIMEOUT_SECONDS}`,
];

/** `trx_started` is in whole seconds, and in the zone of the server's machine. */
const TRANSACTION_AGE = "(TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(NOW(), '+00:00', 'SYSTEM')) + 1) * 1000";
const SELECT_OPEN_TRANSACTIONS = `
  SELECT max(${TRANSACTION_AGE}), max(IF(trx_rows_modified > 0, ${TRANSACTION_AGE}, NULL))
  FROM information_schema.innodb_trx WHERE trx_mysql_thread_id <> CONNECTION_ID()`;

/** An ALTER that waits for the snapshot's connection would keep a second one waiting, and so the first one too. */
const READ_DIRTY = ['SET lock_wait_timeout = 1', 'SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED, READ ONLY'];
const CANNOT_READ_DIRTY = new Set([
  'ER_LOCK_WAIT_TIMEOUT',
  'ER_CON_COUNT_ERROR',
  'ER_TOO_MANY_USER_CONNECTIONS',
  'ER_USER_LIMIT_REACHED',
]);

/** MySQL sorts JSON and geometry values along with the keys. These are the sizes to try if they do not fit. */
const SORT_BUFFER_SIZES = [2 ** 24, 2 ** 27, 2 ** 30];

/** The driver refuses a result with a name such as `__proto__`. */
const aliasByPosition = (sql: string, index: number): string => `${sql} AS c${index}`;

const schemaCondition = (schema: string | undefined): string =>
  `table_schema = ${schema === undefined ? 'DATABASE()' : dialect.literal(schema)}`;

export class MysqlSession implements DatabaseSession {
  readonly dialect = dialect;
  /** While a result is on its way, the connection cannot be closed politely. */
  private isBusy = true;
  private seesTransactions = false;
  private readonly destroySocket = (): void => void this.socket.destroy();

  constructor(
    private readonly connection: Connection,
    private readonly address: DatabaseAddress,
    private readonly signal: AbortSignal,
  ) {
    // The query that is under way gets the error too, and an error without a listener would end the process.
    connection.on('error', () => {});
    signal.addEventListener('abort', this.destroySocket);
  }

  async prepare(): Promise<void> {
    const [version] = firstRow(await this.query<[string]>('SELECT VERSION()'));
    const timeLimit = String(version).includes('MariaDB') ? 'max_statement_time' : 'max_execution_time';
    await this.run(`SET ${SETTINGS.join(', ')}, ${timeLimit} = 0`);
    this.isBusy = false;
  }

  async listTables(schema: string | undefined): Promise<CatalogEntry[]> {
    this.checkSchema(schema);
    const rows = await this.query<[string, string]>(
      `SELECT table_name, table_type FROM information_schema.tables WHERE ${schemaCondition(schema)}`,
    );
    return rows.map(([name, type]) => ({ name, isTable: type === 'BASE TABLE' || type === 'SYSTEM VERSIONED' }));
  }

  /** The server's list may be out of date, and leaves out a statement that has not reached InnoDB yet. */
  async findOpenTransactions(): Promise<OpenTransactions> {
    try {
      const [oldest, oldestWriter] = firstRow(await this.query(SELECT_OPEN_TRANSACTIONS));
      this.seesTransactions = true;
      return { oldestMs: parseAge(oldest), oldestWriterMs: parseAge(oldestWriter), isIncomplete: true };
    } catch (error) {
      // It takes the PROCESS privilege, and a server with InnoDB.
      if (!systemErrorCode(error)?.startsWith('ER_')) throw error;
      return UNKNOWN_TRANSACTIONS;
    }
  }

  async mayHavePendingRows(): Promise<boolean> {
    return true;
  }

  async findPendingValues(search: PendingRowSearch): Promise<(string | null)[]> {
    // A listed writer's age says how far back its rows' times lie.
    if (this.seesTransactions && search.cursor?.column.comparable?.as === 'time' && search.isAscending) return [];
    let dirty: MysqlSession | undefined;
    try {
      dirty = await openMysql(this.address, this.signal);
      for (const statement of READ_DIRTY) await dirty.run(statement);
      return await compareWithDirtyRead(search, this, dirty);
    } catch (error) {
      if (!CANNOT_READ_DIRTY.has(systemErrorCode(error) ?? '')) throw error;
      return [null];
    } finally {
      await dirty?.close();
    }
  }

  async begin({ table }: Relation): Promise<void> {
    if (table) this.checkSchema(table.schema);
    await this.run('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    await this.run('START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY');
  }

  async describe(relation: Relation, choose: ChooseColumns, reflectsFully: boolean): Promise<SqlColumn[] | undefined> {
    const listed = await this.listColumns(relation);
    if (!listed) return undefined;
    const chosen = choose(listed.map(({ name }) => name));
    const wanted = listed.filter(({ name }) => chosen.has(name));
    const expressions = wanted.map(({ name }, index) => aliasByPosition(relation.column(name), index));
    const fields = await this.describeResult(relation, expressions);
    return wanted.map(({ name, isNotNull, nativeType }, index) => {
      const field = fields[index];
      if (!field) throw new Error(`The server did not describe the column "${name}"`);
      return { name, nativeType, isNotNull: reflectsFully && isNotNull, ...planRead(field, relation.column(name)) };
    });
  }

  async primaryKey({ table }: TableRelation): Promise<string[]> {
    const rows = await this.query<[string]>(`
      SELECT column_name FROM information_schema.statistics
      WHERE ${schemaCondition(table.schema)} AND table_name = ${dialect.literal(table.name)} AND index_name = 'PRIMARY'
      ORDER BY seq_in_index`);
    return rows.flat();
  }

  /** ALTER TABLE renews `create_time`. Call this once the snapshot has used the table, which keeps any ALTER waiting. */
  async findRevision({ table }: TableRelation): Promise<string | undefined> {
    const [[createTime, microsLeft] = []] = await this.query(`
      SELECT create_time, IF(create_time = NOW(), 1000000 - MICROSECOND(NOW(6)), 0) FROM information_schema.tables
      WHERE ${schemaCondition(table.schema)} AND table_name = ${dialect.literal(table.name)}`);
    // The time is in whole seconds, so a second change within that second would not show.
    if (Number(microsLeft) > 0) await setTimeout(Number(microsLeft) / 1000 + CLOCK_TICK_MS);
    return createTime ?? undefined;
  }

  async query<Row extends (string | null)[]>(sql: string): Promise<Row[]> {
    const { rows } = await this.run(sql);
    // A statement that has no result gives a summary instead.
    if (!Array.isArray(rows)) return [];
    return rows.map((cells) => cells.map((cell) => cell && cell.toString()) as Row);
  }

  async *read(selection: SqlSelection, context: ReadContext): AsyncGenerator<SourcePage> {
    const largerSizes = [...SORT_BUFFER_SIZES];
    let hasGivenRows = false;
    for (;;) {
      try {
        for await (const page of this.readOnce(selection, context)) {
          hasGivenRows = true;
          yield page;
        }
        return;
      } catch (error) {
        const size = largerSizes.shift();
        if (systemErrorCode(error) !== 'ER_OUT_OF_SORTMEMORY' || hasGivenRows || size === undefined) throw error;
        await this.run(`SET sort_buffer_size = ${size}`);
      }
    }
  }

  private async *readOnce(selection: SqlSelection, context: ReadContext): AsyncGenerator<SourcePage> {
    const pages = new RowPageBuilder(selection.columns, (column) => createDecoder(column, context), context);
    this.isBusy = true;
    const expressions = selection.columns.map(({ select }, index) => aliasByPosition(select, index));
    const stream = this.connection.query({ sql: buildSelect(selection, expressions), ...RAW_RESULTS }).stream();
    // The driver does not tell the stream of a lost connection.
    this.connection.on('error', (error) => stream.destroy(error));
    stream.on('error', () => {});
    for await (const cells of stream) {
      const isFull = pages.add(cells as MysqlRow);
      if (isFull) yield* pages.take();
    }
    this.isBusy = false;
    yield* pages.take();
  }

  /** Takes the socket from the driver, for a command that the driver does not know. Only `close` may follow. */
  detachSocket(): Socket {
    this.isBusy = true;
    return this.socket.pause().removeAllListeners('data');
  }

  async close(): Promise<void> {
    if (!this.isBusy && !this.signal.aborted) await new Promise((resolve) => this.connection.end(resolve));
    else this.destroySocket();
    this.signal.removeEventListener('abort', this.destroySocket);
  }

  private get socket(): Socket {
    return (this.connection as unknown as { stream: Socket }).stream;
  }

  private checkSchema(schema: string | undefined): void {
    const { owner, database } = this.address;
    if (schema === undefined && !database)
      throw new PipelineError(
        'INVALID_OPTION',
        `${owner}: name the database at the end of "url", or give it as "schema".`,
      );
  }

  /** Gives `undefined` if there is no such table. */
  private async listColumns(
    relation: Relation,
  ): Promise<Pick<SqlColumn, 'name' | 'isNotNull' | 'nativeType'>[] | undefined> {
    if (!relation.table) {
      const fields = await this.describeResult(relation, ['*']);
      return fields.map(({ name }) => ({ name, isNotNull: false }));
    }
    try {
      const rows = await this.query<[string, string, string]>(`SHOW COLUMNS FROM ${relation.from}`);
      return rows.map(([name, type, nullable]) => ({
        name,
        nativeType: dropDisplayWidth(type),
        isNotNull: nullable === 'NO',
      }));
    } catch (error) {
      if (systemErrorCode(error) === 'ER_NO_SUCH_TABLE') return undefined;
      throw error;
    }
  }

  private async describeResult({ from }: Relation, expressions: readonly string[]): Promise<MysqlField[]> {
    const { fields } = await this.run(`SELECT ${expressions.join(', ')} FROM ${from} LIMIT 0`);
    return fields;
  }

  private run(sql: string): Promise<{ rows: MysqlRow[]; fields: MysqlField[] }> {
    return new Promise((resolve, reject) => {
      this.connection.query({ sql, ...RAW_RESULTS }, (error, rows, fields) => {
        if (error) reject(error);
        else resolve({ rows: rows as unknown as MysqlRow[], fields: fields as unknown as MysqlField[] });
      });
    });
  }
}

/** The databases that turned out to have no TLS, so that each is asked only once. */
const withoutTls = new WeakSet<DatabaseAddress>();

export async function openMysql(address: DatabaseAddress, signal: AbortSignal): Promise<MysqlSession> {
  const { uri, ssl, isOptional } = await readMysqlTls(address);
  if (!withoutTls.has(address)) {
    try {
      return await openSession({ uri, ssl }, address, signal);
    } catch (error) {
      if (!isOptional || !isTlsFailure(error)) throw error;
    }
  }
  const session = await openSession({ uri }, address, signal);
  withoutTls.add(address);
  return session;
}

async function openSession(
  options: ConnectionOptions,
  address: DatabaseAddress,
  signal: AbortSignal,
): Promise<MysqlSession> {
  const { default: mysql } = await importPeer(address.owner, 'mysql2', () => import('mysql2'));
  signal.throwIfAborted();
  // No server may ask for a local file.
  const connection = mysql.createConnection({
    ...options,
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
