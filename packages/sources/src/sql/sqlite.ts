import { quoteName } from '@millrace/columnar';
import {
  formatDecimal,
  importPeer,
  MAX_PRECISION,
  errorMessage,
  parseDecimal,
  PipelineError,
  toInteger,
  type SourcePage,
  type ReadContext,
} from '@millrace/core';
import type { Database } from 'better-sqlite3';
import { isUtf8 } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import type { Address } from './address.js';
import { decodeJson, RowPages, type Decode } from './row-pages.js';
import {
  statementOf,
  type CatalogEntry,
  type ChooseColumns,
  type Dialect,
  type Relation,
  type Selection,
  type Session,
  type SqlColumn,
} from './session.js';

type Stored = string | number | bigint | Buffer;

const dialect: Dialect = {
  quote: quoteName,
  literal: (text) => `'${text.replaceAll("'", "''")}'`,
  moment: (text) => `'${text}'`,
  bytewise: (sql) => `${sql} COLLATE BINARY`,
  instantOf: (sql) => `julianday(${sql})`,
  numberOf: (sql) => `CAST(${sql} AS NUMERIC)`,
  retype: (column, type) => ({ ...column, type }),
};

/** The first four tests are SQLite's own, for a column's affinity. A date may be text or a number, so its values decide. */
function typeOf(declared: string): SqlColumn['type'] {
  if (declared.includes('INT')) return { type: 'bigint' };
  if (/CHAR|CLOB|TEXT/.test(declared)) return { type: 'text' };
  if (declared.includes('BLOB')) return { type: 'binary' };
  if (/REAL|FLOA|DOUB/.test(declared)) return { type: 'double' };
  if (/^BOOL(?:EAN)?$/.test(declared)) return { type: 'bool' };
  if (declared === 'JSON') return { type: 'json' };
  if (declared === 'TIME') return { type: 'time' };
  const [precision = 0, scale = 0] =
    /^(?:DECIMAL|NUMERIC) *\( *(\d+) *(?:, *(\d+) *)?\)$/
      .exec(declared)
      ?.slice(1)
      .map((digits) => Number(digits ?? 0)) ?? [];
  return precision > 0 && precision <= MAX_PRECISION && scale <= precision
    ? { type: 'decimal', precision, scale }
    : { type: 'empty' };
}

const plain = (value: Stored): unknown =>
  typeof value === 'bigint' ? toInteger(value) : value instanceof Buffer ? new Uint8Array(value) : value;

/** Any column may hold any value. One that is not of its type stays as it is, and the engine gives it a variant column. */
function decoderOf(column: SqlColumn, context: ReadContext): Decode<Stored> {
  const { type, name } = column;
  if (type.type === 'bool') return (value) => (value === 0n || value === 1n ? value === 1n : plain(value));
  if (type.type === 'decimal') {
    return (value) => {
      const digits = typeof value === 'object' ? undefined : parseDecimal(String(value), type.precision!, type.scale!);
      return digits === undefined ? plain(value) : formatDecimal(digits, type.scale!);
    };
  }
  if (type.type !== 'json') return plain;
  return (value) => {
    try {
      return typeof value === 'string' ? decodeJson(value) : plain(value);
    } catch {
      context.report.warn(`The JSON column "${name}" holds text that is not JSON, which loads as a JSON string.`);
      return value;
    }
  };
}

const IS_UTF8 = 'millrace_is_utf8';

/** SQL for a value, which gives the bytes of text that is not UTF-8. The driver would replace them with U+FFFD. */
function invalidTextAsBlob(sql: string): string {
  const bytes = `CAST(${sql} AS BLOB)`;
  // Plain ASCII skips the call into JavaScript. GLOB stops at a zero byte, so text with one is checked too.
  const mayBeInvalid = `(${sql} GLOB '*[^' || char(1) || '-~]*' OR instr(${bytes}, x'00'))`;
  return `CASE WHEN typeof(${sql}) = 'text' AND ${mayBeInvalid} AND NOT ${IS_UTF8}(${bytes}) THEN ${bytes} ELSE ${sql} END`;
}

class SqliteSession implements Session {
  readonly dialect = dialect;

  constructor(private readonly database: Database) {
    database.function(IS_UTF8, { deterministic: true }, (bytes: Buffer) => Number(isUtf8(bytes)));
  }

  private get storesUtf8(): boolean {
    return this.database.pragma('encoding', { simple: true }) === 'UTF-8';
  }

  async list(schema: string = 'main'): Promise<CatalogEntry[]> {
    const rows = this.all(
      `SELECT name, type FROM pragma_table_list WHERE schema = ? AND name NOT LIKE 'sqlite!_%' ESCAPE '!'`,
      schema,
    );
    return rows.map(([name, type]) => ({ name: name as string, isTable: type === 'table' }));
  }

  async begin(): Promise<void> {
    this.database.exec('BEGIN');
  }

  async describe(relation: Relation, choose: ChooseColumns, isFull: boolean): Promise<SqlColumn[] | undefined> {
    const { table } = relation;
    const rows = table
      ? this.all(
          'SELECT name, type, "notnull" FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1',
          table.name,
          table.schema ?? 'main',
        )
      : this.database
          .prepare(`SELECT * FROM ${relation.from}`)
          .columns()
          .map(({ name, type }) => [name, type ?? '']);
    if (rows.length === 0) return undefined;
    const chosen = choose(rows.map(([name]) => name as string));
    // In UTF-16 the order of bytes is not that of the letters.
    const { storesUtf8 } = this;
    return (rows as [string, string, bigint?][])
      .filter(([name]) => chosen.has(name))
      .map(([name, declared, notNull]) => {
        const [type, sql] = [typeOf(declared.toUpperCase()), relation.column(name)];
        const asText = storesUtf8 ? ({ sql, as: 'text' } as const) : undefined;
        const comparable = type.type === 'text' ? asText : ({ sql, as: 'loose' } as const);
        return { name, type, select: sql, isNotNull: isFull && notNull === 1n, comparable };
      });
  }

  async primaryKey({ table }: Relation): Promise<string[]> {
    return this.all(
      'SELECT name FROM pragma_table_info(?, ?) WHERE pk > 0 ORDER BY pk',
      table!.name,
      table!.schema ?? 'main',
    ).flat() as string[];
  }

  async query(sql: string): Promise<unknown[][]> {
    return this.all(sql);
  }

  async *read(selection: Selection, context: ReadContext): AsyncGenerator<SourcePage> {
    const pages = new RowPages(
      selection.columns,
      selection.columns.map((column) => decoderOf(column, context)),
      context,
    );
    const { storesUtf8 } = this;
    const list = selection.columns.map(({ select }) => (storesUtf8 ? invalidTextAsBlob(select) : select));
    for (const values of this.database.prepare<[], Stored[]>(statementOf(selection, list)).raw().iterate()) {
      if (!pages.add(values)) continue;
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

  private all(sql: string, ...parameters: string[]): unknown[][] {
    return this.database
      .prepare<string[], unknown[]>(sql)
      .raw()
      .all(...parameters);
  }
}

export async function openSqlite({ owner, location }: Address): Promise<Session> {
  const { default: Sqlite } = await importPeer(owner, 'better-sqlite3@12', () => import('better-sqlite3'));
  try {
    return new SqliteSession(new Sqlite(location, { readonly: true, fileMustExist: true }).defaultSafeIntegers());
  } catch (error) {
    if (!/bindings file|NODE_MODULE_VERSION/.test(errorMessage(error))) throw error;
    const cure = 'Let its install script run, and then: npm rebuild better-sqlite3';
    throw new PipelineError(
      'MISSING_PACKAGE',
      `${owner} needs better-sqlite3, which is installed but not built for this Node. ${cure}`,
      { cause: error },
    );
  }
}
