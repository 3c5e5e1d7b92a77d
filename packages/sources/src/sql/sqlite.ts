import {
  formatDecimal,
  importPeer,
  MAX_PRECISION,
  errorMessage,
  parseDecimal,
  parseExactJson,
  PipelineError,
  quoteName,
  toInteger,
  type SourcePage,
  type ReadContext,
} from '@millrace/connector';
import type { Database } from 'better-sqlite3';
import { isUtf8 } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import type { DatabaseAddress } from './address.js';
import { jsonNullFor, RowPageBuilder, type DecodeValue } from './row-pages.js';
import {
  buildSelect,
  decimalDigits,
  type CatalogEntry,
  type ChooseColumns,
  type SourceDialect,
  type Relation,
  type SqlSelection,
  type DatabaseSession,
  type SqlColumn,
  type TableRelation,
} from './session.js';

type SqliteValue = string | number | bigint | Buffer;
type SqliteColumnInfo = [name: string, declaredType: string, notNull?: bigint];

const dialect: SourceDialect = {
  quote: quoteName,
  literal: (text) => `'${text.replaceAll("'", "''")}'`,
  timeLiteral: (text) => `'${text}'`,
  sortAsBytes: (sql) => `${sql} COLLATE BINARY`,
  sortAsTime: (sql) => `julianday(${sql})`,
  toBigint: (sql) => sql,
  sortAsNumber: (sql) => `CAST(${sql} AS NUMERIC)`,
  retype: (column, type) => ({ ...column, type }),
};

const DECIMAL_TYPE = /^(?:DECIMAL|NUMERIC) *\( *(\d+) *(?:, *(\d+) *)?\)$/;

/** Maps a declared type to ours. A date may be stored as text or as a number, so its values decide. */
function parseDeclaredType(declared: string): SqlColumn['type'] {
  // The first four tests are SQLite's own, for a column's affinity.
  if (declared.includes('INT')) return { type: 'bigint' };
  if (/CHAR|CLOB|TEXT/.test(declared)) return { type: 'text' };
  if (declared.includes('BLOB')) return { type: 'binary' };
  if (/REAL|FLOA|DOUB/.test(declared)) return { type: 'double' };
  if (/^BOOL(?:EAN)?$/.test(declared)) return { type: 'bool' };
  if (declared === 'JSON') return { type: 'json' };
  if (declared === 'TIME') return { type: 'time' };
  const digits = DECIMAL_TYPE.exec(declared);
  const precision = Number(digits?.[1] ?? 0);
  const scale = Number(digits?.[2] ?? 0);
  return precision > 0 && precision <= MAX_PRECISION && scale <= precision
    ? { type: 'decimal', precision, scale }
    : { type: 'empty' };
}

function decodeUntyped(value: SqliteValue): unknown {
  if (typeof value === 'bigint') return toInteger(value);
  return value instanceof Buffer ? new Uint8Array(value) : value;
}

/** Any column may hold any value. One of another type stays as it is, and the engine gives it a variant column. */
function createDecoder(column: SqlColumn, context: ReadContext): DecodeValue<SqliteValue> {
  const { type, name } = column;
  if (type.type === 'bool') return (value) => (value === 0n || value === 1n ? value === 1n : decodeUntyped(value));
  if (type.type === 'decimal') {
    const { precision, scale } = decimalDigits(type);
    return (value) => {
      const digits = typeof value === 'object' ? undefined : parseDecimal(String(value), precision, scale);
      return digits === undefined ? decodeUntyped(value) : formatDecimal(digits, scale);
    };
  }
  if (type.type !== 'json') return decodeUntyped;
  return (value) => {
    try {
      return typeof value === 'string' ? (parseExactJson(value) ?? jsonNullFor(context)) : decodeUntyped(value);
    } catch {
      context.report.warn(`The JSON column "${name}" holds text that is not JSON, which loads as a JSON string.`);
      return value;
    }
  };
}

const IS_UTF8 = 'millrace_is_utf8';

/** Selects text that is not UTF-8 as its bytes, since the driver would replace them with U+FFFD. */
function invalidTextAsBlob(sql: string): string {
  const bytes = `CAST(${sql} AS BLOB)`;
  // Plain ASCII skips the call into JavaScript. GLOB stops at a zero byte, so text with one is checked too.
  const mayBeInvalid = `(${sql} GLOB '*[^' || char(1) || '-~]*' OR instr(${bytes}, x'00'))`;
  const isInvalid = `typeof(${sql}) = 'text' AND ${mayBeInvalid} AND NOT ${IS_UTF8}(${bytes})`;
  return `CASE WHEN ${isInvalid} THEN ${bytes} ELSE ${sql} END`;
}

class SqliteSession implements DatabaseSession {
  readonly dialect = dialect;

  constructor(private readonly database: Database) {
    database.function(IS_UTF8, { deterministic: true }, (bytes: Buffer) => Number(isUtf8(bytes)));
  }

  private get storesUtf8(): boolean {
    return this.database.pragma('encoding', { simple: true }) === 'UTF-8';
  }

  async listTables(schema: string = 'main'): Promise<CatalogEntry[]> {
    const sql = `SELECT name, type FROM pragma_table_list WHERE schema = ? AND name NOT LIKE 'sqlite!_%' ESCAPE '!'`;
    return this.all<[string, string]>(sql, schema).map(([name, type]) => ({ name, isTable: type === 'table' }));
  }

  async begin(): Promise<void> {
    this.database.exec('BEGIN');
  }

  async describe(relation: Relation, choose: ChooseColumns, reflectsFully: boolean): Promise<SqlColumn[] | undefined> {
    const declared = this.listColumns(relation);
    if (declared.length === 0) return undefined;
    const chosen = choose(declared.map(([name]) => name));
    const { storesUtf8 } = this;
    return declared
      .filter(([name]) => chosen.has(name))
      .map(([name, typeName, notNull]): SqlColumn => {
        const type = parseDeclaredType(typeName.toUpperCase());
        const sql = relation.column(name);
        const column = {
          name,
          type,
          nativeType: typeName.toLowerCase(),
          select: sql,
          isNotNull: reflectsFully && notNull === 1n,
        };
        if (type.type !== 'text') return { ...column, comparable: { sql, as: 'loose' } };
        // In UTF-16 the order of bytes is not that of the letters.
        return storesUtf8 ? { ...column, comparable: { sql, as: 'text' } } : column;
      });
  }

  async primaryKey({ table }: TableRelation): Promise<string[]> {
    const sql = 'SELECT name FROM pragma_table_info(?, ?) WHERE pk > 0 ORDER BY pk';
    return this.all<[string]>(sql, table.name, table.schema ?? 'main').flat();
  }

  async findRevision(): Promise<string> {
    return String(this.database.pragma('schema_version', { simple: true }));
  }

  async query(sql: string): Promise<unknown[][]> {
    return this.all(sql);
  }

  async *read(selection: SqlSelection, context: ReadContext): AsyncGenerator<SourcePage> {
    const pages = new RowPageBuilder(selection.columns, (column) => createDecoder(column, context), context);
    const { storesUtf8 } = this;
    const expressions = selection.columns.map(({ select }) => (storesUtf8 ? invalidTextAsBlob(select) : select));
    const statement = this.database.prepare<[], SqliteValue[]>(buildSelect(selection, expressions));
    for (const values of statement.raw().iterate()) {
      const isFull = pages.add(values);
      if (!isFull) continue;
      yield* pages.take();
      // The driver never waits, so nothing else would get to run.
      await setImmediate();
      context.signal.throwIfAborted();
    }
    yield* pages.take();
  }

  async close(): Promise<void> {
    this.database.close();
  }

  private listColumns({ table, from }: Relation): SqliteColumnInfo[] {
    if (table) {
      const sql = 'SELECT name, type, "notnull" FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1';
      return this.all<SqliteColumnInfo>(sql, table.name, table.schema ?? 'main');
    }
    const statement = this.database.prepare(`SELECT * FROM ${from}`);
    return statement.columns().map(({ name, type }) => [name, type ?? '']);
  }

  private all<Row extends unknown[]>(sql: string, ...parameters: string[]): Row[] {
    return this.database
      .prepare<string[], Row>(sql)
      .raw()
      .all(...parameters);
  }
}

export async function openSqlite({ owner, location }: DatabaseAddress): Promise<DatabaseSession> {
  const { default: Sqlite } = await importPeer(owner, 'better-sqlite3@12', () => import('better-sqlite3'));
  try {
    return new SqliteSession(new Sqlite(location, { readonly: true, fileMustExist: true }).defaultSafeIntegers());
  } catch (error) {
    if (!/bindings file|NODE_MODULE_VERSION/.test(errorMessage(error))) throw error;
    const advice = 'Let its install script run, and then: npm rebuild better-sqlite3';
    throw new PipelineError(
      'MISSING_PACKAGE',
      `${owner} needs better-sqlite3, which is installed but not built for this Node. ${advice}`,
      { cause: error },
    );
  }
}
