import { quoteName } from '@millrace/columnar';
import type { SourcePage, ReadContext } from '@millrace/core';
import { orderedFlatMap } from '@millrace/streams';
import { Readable } from 'node:stream';
import type { Address } from '../address.js';
import {
  statementOf,
  type CatalogEntry,
  type ChooseColumns,
  type Dialect,
  type KeyRange,
  type Relation,
  type Selection,
  type Session,
  type SqlColumn,
} from '../session.js';
import { Connection } from './connection.js';
import { blockBytes, copyBatches, pagesOf, type CopiedBatch } from './copy-pages.js';
import { estimate, PLACE_ON_DISK, rangesOf, withinRange } from './ranges.js';
import { checkRowSecurity } from './row-security.js';
import { TypeCatalog } from './types.js';

/** One thread decodes them all, and more would only wait for it. */
const MOST_READERS = 4;
/** As many as a reader may hold ready before its turn. */
const BLOCKS_IN_A_RANGE = 4;
const FEWEST_RANGES = 3;
const MOST_SNAPSHOTS = 5;

const BEGIN = 'BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY';
// For this transaction only. Values print the same everywhere, and a reader may wait for its destination. Not every version has each.
const SETTINGS = {
  client_encoding: 'UTF8',
  TimeZone: 'UTC',
  DateStyle: 'ISO, MDY',
  IntervalStyle: 'postgres',
  extra_float_digits: '3',
  bytea_output: 'hex',
  synchronize_seqscans: 'off',
  statement_timeout: '0',
  idle_in_transaction_session_timeout: '0',
  transaction_timeout: '0',
};
const SET = `SELECT set_config(name, value, true) FROM (VALUES ${Object.entries(SETTINGS)
  .map(([name, value]) => `('${name}', '${value}')`)
  .join(', ')}) AS wanted (name, value)
  WHERE current_setting(name, true) IS NOT NULL`;
/** The relations that this transaction has locked, and that are newer than its snapshot or have had new files since. */
const REWRITTEN = `SELECT FROM pg_catalog.pg_locks LEFT JOIN pg_catalog.pg_class c ON c.oid = relation
  WHERE pid = pg_backend_pid() AND locktype = 'relation' AND (c.oid IS NULL OR relfilenode NOT IN (0, pg_relation_filenode(c.oid)))`;

const dialect: Dialect = {
  quote: quoteName,
  // In this form a backslash means the same under every setting.
  literal: (text) => `E'${text.replace(/['\\]/g, '$&$&')}'`,
  moment: (text, { type }) => (type === 'timestamp' ? `TIMESTAMPTZ '${text}+00'` : `TIMESTAMP '${text}'`),
  bytewise: (sql) => `(${sql}) COLLATE "C"`,
  instantOf: (sql) => `(${sql})::timestamptz`,
  numberOf: (sql) => `(${sql})::numeric`,
  retype(column, type) {
    if (type.type === 'decimal') return { ...column, type, open: undefined };
    return {
      ...column,
      type,
      select: `${column.select}::${type.type === 'double' ? 'float8' : 'text'}`,
      open: undefined,
      unheld: undefined,
    };
  },
};

const oidOf = ({ from }: Relation): string => `to_regclass(${dialect.literal(from)})`;

class PostgresSession implements Session {
  readonly dialect = dialect;
  private readonly types: TypeCatalog;
  private readonly helpers: Connection[] = [];

  constructor(
    private readonly connection: Connection,
    private readonly address: Address,
    private readonly signal: AbortSignal,
  ) {
    this.types = new TypeCatalog(connection);
  }

  async list(schema: string | undefined): Promise<CatalogEntry[]> {
    const rows = await this.query(`
      SELECT relname, relkind IN ('r', 'p') AND NOT (relispartition AND EXISTS (
        SELECT FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class parent ON parent.oid = inhparent WHERE inhrelid = c.oid AND parent.relnamespace = c.relnamespace))
      FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
      WHERE nspname = ${schema === undefined ? 'current_schema()' : dialect.literal(schema)} AND relkind IN ('r', 'p', 'v', 'm', 'f')`);
    return rows.map(([name, isTable]) => ({ name: name!, isTable: isTable === 't' }));
  }

  /** The lock comes first, since to a snapshot from before a TRUNCATE the table looks empty. Not every relation or user can take one. */
  async begin(relation: Relation): Promise<void> {
    const { table, from } = relation;
    const isLocked =
      table && (await this.query(`${BEGIN}; LOCK TABLE ${from} IN ACCESS SHARE MODE`).catch(() => void 0));
    await this.query(isLocked ? SET : `${table ? 'ROLLBACK; ' : ''}${BEGIN}; ${SET}`);
    if (isLocked || (table && !(await this.exists(relation)))) return;
    // A SELECT takes the same locks, but after the snapshot, which must then be taken again if it has been overtaken.
    for (let tries = 1; (await this.query(`SELECT FROM ${from} LIMIT 0; ${REWRITTEN}`)).length > 0; tries++) {
      if (tries === MOST_SNAPSHOTS)
        throw new Error(
          'A table was emptied or rewritten each time that the read began. Run again when that has ended',
        );
      await this.query(`ROLLBACK; ${BEGIN}; ${SET}`);
    }
  }

  async describe(relation: Relation, choose: ChooseColumns, isFull: boolean): Promise<SqlColumn[] | undefined> {
    const listed = relation.table
      ? await this
          .query(`SELECT attname, atttypid, atttypmod${isFull ? ', attnotnull' : ''} FROM pg_catalog.pg_attribute
          WHERE attrelid = ${oidOf(relation)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum`)
      : (await this.connection.run(`SELECT * FROM ${relation.from} LIMIT 0`)).fields.map(
          ({ name, dataTypeID, dataTypeModifier }) => [name, dataTypeID, dataTypeModifier],
        );
    if (listed.length === 0 && relation.table && !(await this.exists(relation))) return undefined;
    const all = listed.map(([name, oid, modifier, notNull]) => ({
      name: name as string,
      oid: Number(oid),
      modifier: Number(modifier),
      isNotNull: notNull === 't',
    }));
    const chosen = choose(all.map(({ name }) => name));
    const wanted = all.filter(({ name }) => chosen.has(name));
    await this.types.fetch(wanted);
    return wanted.map((column) => ({
      name: column.name,
      isNotNull: column.isNotNull,
      ...this.types.readingOf(column, relation.column(column.name)),
    }));
  }

  /** None for a table that others inherit from, since their rows may repeat its key. Partitions may not. */
  async primaryKey(relation: Relation): Promise<string[]> {
    const rows = await this.query(`
      SELECT attname FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
      WHERE conrelid = ${oidOf(relation)} AND contype = 'p'
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class c ON c.oid = inhparent WHERE inhparent = conrelid AND relkind = 'r')
      ORDER BY array_position(conkey, attnum)`);
    return rows.flat() as string[];
  }

  query(sql: string): Promise<(string | null)[][]> {
    return this.connection.rows(sql);
  }

  async *read(selection: Selection, context: ReadContext, isFull: boolean): AsyncGenerator<SourcePage> {
    const { relation } = selection;
    if (relation.table) await checkRowSecurity(this.connection, relation.table.name, oidOf(relation));
    yield* pagesOf(this.batches(selection, context, isFull), selection.columns, context);
    await this.query('COMMIT');
  }

  async keyRanges(selection: Selection, rows: number): Promise<KeyRange[] | undefined> {
    const [key] = await this.sortingKey(selection);
    const count = key === undefined ? 1 : Math.ceil((await estimate(this.connection, selection)).rows / rows);
    const ranges = [...((count > 1 && (await this.split(selection, key, count))) || [])];
    return ranges.length > 1 ? ranges : undefined;
  }

  async close(): Promise<void> {
    await Promise.all([this.connection, ...this.helpers].map((connection) => connection.close()));
  }

  private async exists(relation: Relation): Promise<boolean> {
    return (await this.query(`SELECT ${oidOf(relation)}`))[0]![0] !== null;
  }

  private async *batches(given: Selection, context: ReadContext, isFull: boolean): AsyncGenerator<CopiedBatch> {
    const { relation, order, limit } = given;
    if (!relation.table || order.length > 0 || limit !== undefined)
      return yield* copyBatches(this.connection, given, context, context.signal);
    const key = isFull ? await this.sortingKey(given) : [];
    const selection = { ...given, order: key.map((name) => relation.column(name)) };
    const readers = Math.min(context.settings.extractParallelism, MOST_READERS);
    const count =
      readers > 1
        ? Math.ceil((await estimate(this.connection, given)).bytes / (blockBytes(context) * BLOCKS_IN_A_RANGE))
        : 1;
    const ranges = count >= FEWEST_RANGES ? await this.split(given, key[0], count) : undefined;
    const idle = [this.connection, ...(ranges ? await this.recruit(selection, Math.min(readers, count) - 1) : [])];
    if (!ranges || idle.length === 1) return yield* copyBatches(this.connection, selection, context, context.signal);
    async function* readRange(range: KeyRange, signal: AbortSignal): AsyncGenerator<CopiedBatch> {
      const connection = idle.pop()!;
      yield* copyBatches(connection, withinRange(selection, range), context, signal);
      idle.push(connection);
    }
    yield* orderedFlatMap(Readable.from(ranges), idle.length, readRange, context.signal);
  }

  /** The primary key if it starts with an integer, unless the rows lie so far from its order that following it would read each page many times. */
  private async sortingKey({ relation, columns }: Selection): Promise<string[]> {
    const key = await this.primaryKey(relation);
    const parts = key.map((name) => columns.find((column) => column.name === name));
    if (parts[0]?.type.type !== 'bigint' || parts.includes(undefined)) return [];
    const scattered = await this.query(`
      SELECT FROM pg_catalog.pg_stats WHERE tablename = ${dialect.literal(relation.table!.name)} AND attname = ${dialect.literal(key[0]!)} AND abs(correlation) < 0.8
        AND schemaname = (SELECT nspname FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_class c ON relnamespace = n.oid WHERE c.oid = ${oidOf(relation)}) AND NOT inherited`);
    return scattered.length > 0 ? [] : key;
  }

  /** By the key, or else by the place on disk, which a server can seek from version 14. */
  private async split(
    selection: Selection,
    key: string | undefined,
    count: number,
  ): Promise<Iterable<KeyRange> | undefined> {
    const { relation } = selection;
    const [[least, most] = []] = await this.query(
      key === undefined
        ? `SELECT 0, pg_relation_size(oid) / current_setting('block_size')::int FROM pg_catalog.pg_class WHERE oid = ${oidOf(relation)} AND relkind IN ('r', 'm')
            AND NOT relhassubclass AND has_table_privilege(oid, 'SELECT') AND current_setting('server_version_num')::int >= 140000`
        : statementOf({ ...selection, conditions: [] }, [
            `min(${relation.column(key)})`,
            `max(${relation.column(key)})`,
          ]),
    );
    return least && most ? rangesOf(key ?? PLACE_ON_DISK, BigInt(least), BigInt(most), count) : undefined;
  }

  /** More connections under this one's snapshot: as many as the server allows, up to `count`. */
  private async recruit(selection: Selection, count: number): Promise<Connection[]> {
    const snapshot = dialect.literal((await this.query('SELECT pg_export_snapshot()'))[0]![0]!);
    const join = async (): Promise<void> => {
      const helper = await Connection.open(this.address, this.signal);
      try {
        // An ALTER that waits for this connection would keep the helper waiting, and so this connection too.
        await helper.run(
          `${BEGIN}; SET TRANSACTION SNAPSHOT ${snapshot}; ${SET}; SET LOCAL lock_timeout = '1s'; ${statementOf({ ...selection, limit: 0 })}`,
        );
        this.helpers.push(helper);
      } catch {
        await helper.close();
      }
    };
    await Promise.allSettled(Array.from({ length: count }, join));
    return this.helpers;
  }
}

export async function openPostgres(address: Address, signal: AbortSignal): Promise<Session> {
  return new PostgresSession(await Connection.open(address, signal), address, signal);
}
