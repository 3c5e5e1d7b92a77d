import { orderedFlatMap, type OpenTransactions, type ReadContext, type SourcePage } from '@millrace/connector';
import type { DatabaseAddress } from '../address.js';
import { hasColumns } from '../columns.js';
import { ROW_LOCATION, splitEvenly, withinRange } from '../key-ranges.js';
import {
  buildSelect,
  firstRow,
  isTableRelation,
  type CatalogEntry,
  type ChooseColumns,
  type DatabaseSession,
  type KeyRange,
  type PendingRowSearch,
  type Relation,
  type SqlColumn,
  type SqlSelection,
} from '../session.js';
import { adviseOnStandby } from './advice.js';
import {
  SELECT_REWRITTEN,
  selectBlockRange,
  selectColumns,
  selectIfScattered,
  selectPrimaryKey,
  selectRelations,
  tableOid,
} from './catalog.js';
import { PgConnection } from './connection.js';
import { batchesToPages, copyBatches, copyBlockBytes, type CopiedBatch } from './copy-pages.js';
import { dialect } from './dialect.js';
import { estimateSize } from './estimate.js';
import { openExtraConnections } from './extra-connections.js';
import { findOpenTransactions } from './open-transactions.js';
import { findOldestWriter, findValueBeforeOldestWriter, waitForWriters } from './pending-rows.js';
import { checkRowSecurity } from './row-security.js';
import { TypeCatalog, type PgType } from './types.js';

/** One thread decodes what all the connections read, and more of them would only wait for it. */
const MAX_CONNECTIONS = 4;
/** This is as many blocks as a connection may hold ready before its turn. */
const BLOCKS_PER_RANGE = 4;
const MIN_PARALLEL_RANGES = 3;
const MAX_SNAPSHOT_ATTEMPTS = 5;

export const BEGIN = 'BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY';
/** These make values print the same on every server, and let a reading wait for its destination. */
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
const SETTING_ROWS = [
  ...Object.entries(SETTINGS).map(([name, value]) => `('${name}', '${value}')`),
  // A pool would pass a name that was given on connecting on to its next client.
  "('application_name', coalesce(nullif(current_setting('application_name'), ''), 'millrace'))",
];
/** Applies those of the settings that the server's version has. */
export const selectSettings = (scope: 'transaction' | 'session'): string => `
  SELECT set_config(name, value, ${scope === 'transaction'})
  FROM (VALUES ${SETTING_ROWS.join(', ')}) AS wanted (name, value)
  WHERE current_setting(name, true) IS NOT NULL`;
const APPLY_SETTINGS = selectSettings('transaction');

interface PgColumn extends PgType {
  readonly name: string;
  readonly isNotNull: boolean;
  readonly nativeType?: string;
  readonly id?: string;
}

class PostgresSourceSession implements DatabaseSession {
  readonly dialect = dialect;
  private readonly types: TypeCatalog;
  private readonly extraConnections: PgConnection[] = [];
  private hasBegun = false;
  /** Where writers' ages are hidden: the first transaction id that was given out after this session looked. */
  private firstYoungId: bigint | undefined;

  constructor(
    private readonly connection: PgConnection,
    private readonly address: DatabaseAddress,
    private readonly signal: AbortSignal,
    private readonly isStandby: boolean,
  ) {
    this.types = new TypeCatalog(connection);
  }

  async listTables(schema: string | undefined): Promise<CatalogEntry[]> {
    const rows = await this.connection.rows<[string, string]>(selectRelations(schema));
    return rows.map(([name, isTable]) => ({ name, isTable: isTable === 't' }));
  }

  async findOpenTransactions(relation: Relation): Promise<OpenTransactions> {
    const { mayHideWriter, ...open } = await findOpenTransactions(this.connection, relation);
    if (mayHideWriter && !this.hasBegun) this.firstYoungId = await waitForWriters(this.connection, this.address);
    return open;
  }

  async mayHavePendingRows(): Promise<boolean> {
    return this.firstYoungId !== undefined && (await findOldestWriter(this.connection)) < this.firstYoungId;
  }

  findPendingValues(search: PendingRowSearch): Promise<(string | null)[]> {
    return findValueBeforeOldestWriter(this.connection, search);
  }

  advise(error: unknown): string | undefined {
    return this.isStandby ? adviseOnStandby(error) : undefined;
  }

  /** The table is locked before the snapshot is taken, since a snapshot from before a TRUNCATE sees it as empty. */
  async begin(relation: Relation): Promise<void> {
    const { table, from } = relation;
    this.hasBegun = true;
    if (table && (await this.tryToBeginLocked(relation))) return;
    await this.query(`${table ? 'ROLLBACK; ' : ''}${BEGIN}; ${APPLY_SETTINGS}`);
    if (table && !(await this.exists(relation))) return;
    // A SELECT takes the same locks, but after the snapshot. If a table was rewritten between, take the snapshot again.
    for (let attempt = 1; ; attempt++) {
      const rewritten = await this.query(`SELECT FROM ${from} LIMIT 0; ${SELECT_REWRITTEN}`);
      if (rewritten.length === 0) return;
      if (attempt === MAX_SNAPSHOT_ATTEMPTS)
        throw new Error(
          'A table was emptied or rewritten each time that the read began. Run again when that has ended',
        );
      await this.query(`ROLLBACK; ${BEGIN}; ${APPLY_SETTINGS}`);
    }
  }

  async describe(relation: Relation, choose: ChooseColumns, reflectsFully: boolean): Promise<SqlColumn[] | undefined> {
    const all = relation.table ? await this.tableColumns(relation, reflectsFully) : await this.queryColumns(relation);
    if (all.length === 0 && relation.table && !(await this.exists(relation))) return undefined;
    const chosen = choose(all.map(({ name }) => name));
    const wanted = all.filter(({ name }) => chosen.has(name));
    await this.types.fetch(wanted);
    return wanted.map((column) => ({
      name: column.name,
      isNotNull: column.isNotNull,
      nativeType: column.nativeType,
      id: column.id,
      ...this.types.planRead(column, relation.column(column.name)),
    }));
  }

  async primaryKey(relation: Relation): Promise<string[]> {
    return (await this.connection.rows<[string]>(selectPrimaryKey(relation))).flat();
  }

  query(sql: string): Promise<(string | null)[][]> {
    return this.connection.rows(sql);
  }

  async *read(selection: SqlSelection, context: ReadContext, reflectsFully: boolean): AsyncGenerator<SourcePage> {
    const { relation } = selection;
    if (relation.table) await checkRowSecurity(this.connection, relation.table.name, tableOid(relation));
    yield* batchesToPages(this.readBatches(selection, context, reflectsFully), selection.columns, context);
    await this.query('COMMIT');
  }

  async keyRanges(selection: SqlSelection, rowsPerRange: number): Promise<KeyRange[] | undefined> {
    const [key] = await this.findSortingKey(selection);
    if (key === undefined) return undefined;
    const { rows } = await estimateSize(this.connection, selection);
    const count = Math.ceil(rows / rowsPerRange);
    if (count <= 1) return undefined;
    const ranges = [...((await this.splitIntoRanges(selection, key, count)) ?? [])];
    return ranges.length > 1 ? ranges : undefined;
  }

  async close(): Promise<void> {
    await Promise.all([this.connection, ...this.extraConnections].map((connection) => connection.close()));
  }

  /** Not every relation can be locked, nor by every user. If this fails, the transaction must be rolled back. */
  private async tryToBeginLocked({ from }: Relation): Promise<boolean> {
    try {
      await this.query(`${BEGIN}; LOCK TABLE ${from} IN ACCESS SHARE MODE`);
    } catch {
      return false;
    }
    await this.query(APPLY_SETTINGS);
    return true;
  }

  private async exists(relation: Relation): Promise<boolean> {
    const [oid] = firstRow(await this.query(`SELECT ${tableOid(relation)}`));
    return oid !== null;
  }

  private async tableColumns(relation: Relation, withNullability: boolean): Promise<PgColumn[]> {
    const sql = selectColumns(relation, withNullability);
    const rows = await this.connection.rows<[string, string, string, ...string[]]>(sql);
    return rows.map(([name, oid, modifier, nativeType, id, notNull]) => ({
      name,
      nativeType,
      id,
      oid: Number(oid),
      modifier: Number(modifier),
      isNotNull: notNull === 't',
    }));
  }

  private async queryColumns({ from }: Relation): Promise<PgColumn[]> {
    const { fields } = await this.connection.run(`SELECT * FROM ${from} LIMIT 0`);
    return fields.map(({ name, dataTypeID, dataTypeModifier }) => ({
      name,
      oid: dataTypeID,
      modifier: dataTypeModifier,
      isNotNull: false,
    }));
  }

  /** Reads a large table in ranges, over several connections, and anything else with one COPY. */
  private async *readBatches(
    given: SqlSelection,
    context: ReadContext,
    reflectsFully: boolean,
  ): AsyncGenerator<CopiedBatch> {
    const { relation, order, limit } = given;
    const copyWhole = (whole: SqlSelection): AsyncGenerator<CopiedBatch> =>
      copyBatches(this.connection, whole, context, context.signal);
    if (!relation.table || order.length > 0 || limit !== undefined) return yield* copyWhole(given);

    const key = reflectsFully ? await this.findSortingKey(given) : [];
    const selection = { ...given, order: key.map((name) => relation.column(name)) };
    const maxConnections = Math.min(context.settings.extractParallelism, MAX_CONNECTIONS);
    if (maxConnections <= 1) return yield* copyWhole(selection);

    const { bytes } = await estimateSize(this.connection, given);
    const count = Math.ceil(bytes / (copyBlockBytes(context) * BLOCKS_PER_RANGE));
    const ranges = count >= MIN_PARALLEL_RANGES ? await this.splitIntoRanges(given, key[0], count) : undefined;
    if (!ranges) return yield* copyWhole(selection);
    await this.openExtraConnections(selection, Math.min(maxConnections, count) - 1);
    if (this.extraConnections.length === 0) return yield* copyWhole(selection);

    const idle = [this.connection, ...this.extraConnections];
    async function* readRange(range: KeyRange, signal: AbortSignal): AsyncGenerator<CopiedBatch> {
      const connection = idle.pop();
      if (!connection) throw new Error('More ranges were read at once than there are connections');
      yield* copyBatches(connection, withinRange(selection, range), context, signal);
      idle.push(connection);
    }
    yield* orderedFlatMap(ranges, idle.length, readRange, context.signal);
  }

  /**
   * Gives the primary key, if it starts with an integer. It gives no key if the rows lie so far from the key's order
   * that following it would read each disk block many times.
   */
  private async findSortingKey({ relation, columns }: SqlSelection): Promise<string[]> {
    if (!isTableRelation(relation)) return [];
    const key = await this.primaryKey(relation);
    const first = columns.find(({ name }) => name === key[0]);
    if (first?.type.type !== 'bigint' || !hasColumns(columns, key)) return [];
    const isScattered = (await this.query(selectIfScattered(relation, first.name))).length > 0;
    return isScattered ? [] : key;
  }

  /** Splits by the key, or without one by the rows' places on disk. */
  private async splitIntoRanges(
    selection: SqlSelection,
    key: string | undefined,
    count: number,
  ): Promise<Iterable<KeyRange> | undefined> {
    const { relation } = selection;
    const selectKeyRange = (sql: string): string =>
      buildSelect({ ...selection, conditions: [] }, [`min(${sql})`, `max(${sql})`]);
    const sql = key === undefined ? selectBlockRange(relation) : selectKeyRange(relation.column(key));
    const [[min, max] = []] = await this.query(sql);
    return min && max ? splitEvenly(key ?? ROW_LOCATION, BigInt(min), BigInt(max), count) : undefined;
  }

  /** Opens more connections under this one's snapshot: as many as the server allows, up to `count`. */
  private async openExtraConnections(selection: SqlSelection, count: number): Promise<void> {
    const snapshot = await this.connection.text('SELECT pg_export_snapshot()');
    const statements = [
      BEGIN,
      `SET TRANSACTION SNAPSHOT ${dialect.literal(snapshot)}`,
      APPLY_SETTINGS,
      // An ALTER that waits for this connection would keep the new one waiting, and so this connection too.
      "SET LOCAL lock_timeout = '1s'",
      buildSelect({ ...selection, limit: 0 }),
    ];
    this.extraConnections.push(
      ...(await openExtraConnections(this.address, statements.join('; '), count, this.signal)),
    );
  }
}

export async function openPostgres(address: DatabaseAddress, signal: AbortSignal): Promise<DatabaseSession> {
  const connection = await PgConnection.open(address, signal);
  try {
    const isStandby = (await connection.text('SELECT pg_is_in_recovery()')) === 't';
    return new PostgresSourceSession(connection, address, signal, isStandby);
  } catch (error) {
    await connection.close();
    throw error;
  }
}
