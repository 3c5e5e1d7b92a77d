// `scd2` for a change log. A key's incoming rows and deletions are its events, in their order. Each event that changes
// something ends the version before it, one microsecond after that began.
import type { TableData, Write } from '@millrace/core';
import { loadedColumns, rootTable } from './columns.js';
import type { KeyLookup, SqlDialect } from './dialect.js';
import { INCOMING_ROW, KeyComparison, lookUpValue, STORED_ROW } from './key-comparison.js';
import type { WriteRows } from './matching.js';
import type { ScratchTables } from './scratch.js';
import type { SqlDataset } from './session.js';

/** Scratch tables with the `_mr_id` and `_mr_hash` of the current versions, and of the incoming rows. */
export interface RowHashes {
  readonly before: string;
  readonly after: string;
}

export class KeyEvents {
  private readonly dialect: SqlDialect;
  private readonly key: readonly string[];

  private constructor(
    private readonly write: Write,
    private readonly scratch: ScratchTables,
    private readonly comparison: KeyComparison,
    /** A key table with `_mr_id`, `_mr_is_row`, and `_mr_rank`, which counts each key's events from 1. */
    private readonly events: string,
  ) {
    this.dialect = scratch.session.dialect;
    this.key = write.primaryKey;
  }

  static async collect(write: Write, scratch: ScratchTables, rows: WriteRows): Promise<KeyEvents> {
    const { dialect } = scratch.session;
    const { primaryKey, deletions = [] } = write;
    const comparison = new KeyComparison(write, dialect);
    const keys = comparison.select(primaryKey, comparison.inRow(INCOMING_ROW)).join(', ');
    const select = (from: string, isRow: 0 | 1, isTruncation: boolean = false): string =>
      `SELECT _mr_id, ${keys}, ${isRow} AS _mr_is_row, ${Number(isTruncation)} AS _mr_is_truncation
       FROM ${from} AS ${INCOMING_ROW}`;
    const queries = [select(await rows.incoming(rootTable(write)), 1)];
    for (const deletion of deletions) queries.push(select(await rows.keySet(deletion), 0, deletion.isTruncation));

    // A deletion has the id of the row that comes after it.
    const order = `${dialect.comparable(['_mr_id', 'uuid'], true)}, _mr_is_row`;
    const partition = primaryKey.map(comparison.inKeyTable('event')).join(', ');
    const place = `row_number() OVER (PARTITION BY ${partition} ORDER BY ${order})`;
    let counted = queries.join(' UNION ALL ');
    // A truncation ends only the rows that are not given again.
    if (deletions.some(({ isTruncation }) => isTruncation)) {
      const placed = `SELECT *, ${place} AS _mr_place, count(*) OVER (PARTITION BY ${partition}) AS _mr_places
        FROM (${counted}) AS event`;
      counted = `SELECT * FROM (${placed}) AS placed WHERE _mr_is_truncation = 0 OR _mr_place = _mr_places`;
    }
    const events = await scratch.keep(`SELECT *, ${place} AS _mr_rank FROM (${counted}) AS event`);
    return new KeyEvents(write, scratch, comparison, events);
  }

  /** Whether the row `STORED_ROW` has the key of an event. */
  get hasEvent(): string {
    return this.dialect.hasMatch(this.comparison.lookUpStored(this.key, this.events));
  }

  /** Gives a table with the `_mr_id` of the incoming rows that equal the event, or the stored version, before them. */
  async findUnchanged({ before, after }: RowHashes): Promise<string> {
    const { scratch, dialect } = this;
    const hashed = await scratch.keep(
      `SELECT event._mr_id AS _mr_id, _mr_rank, _mr_hash
       FROM ${this.events} AS event JOIN ${after} AS hashed ON hashed._mr_id = event._mr_id WHERE _mr_is_row = 1`,
    );
    // A row's hash covers its key, so an equal hash one rank earlier is that of the same key.
    const earlier = await scratch.keep(
      `SELECT _mr_hash, _mr_rank + 1 AS _mr_next FROM ${hashed} UNION ALL SELECT _mr_hash, 1 AS _mr_next FROM ${before}`,
    );
    const repeatsEarlier: KeyLookup = {
      from: `${earlier} AS earlier`,
      pairs: [
        { own: 'hashed._mr_hash', other: 'earlier._mr_hash', nullsMatch: false },
        { own: 'hashed._mr_rank', other: 'earlier._mr_next', nullsMatch: false },
      ],
    };
    return scratch.keep(`SELECT _mr_id FROM ${hashed} AS hashed WHERE ${dialect.hasMatch(repeatsEarlier)}`);
  }

  /** Gives `HistoryDecision.validity`, and the condition under which the row `STORED_ROW` retires at `moment`. */
  async planVersions(unchanged: string, moment: string): Promise<{ validity: string; retires: string }> {
    const { scratch, dialect, comparison, events, key } = this;
    const eventKeys = comparison.inKeyTable('event');
    const isChange = dialect.hasNoMatch(lookUpValue('event._mr_id', unchanged, '_mr_id'));
    const changes = await scratch.keep(
      `SELECT * FROM ${events} AS event WHERE _mr_is_row = 0
       UNION ALL SELECT * FROM ${events} AS event WHERE _mr_is_row = 1 AND ${isChange}`,
    );
    const partition = `PARTITION BY ${key.map(eventKeys).join(', ')}`;
    const steps = `SELECT _mr_id, _mr_is_row, row_number() OVER (${partition} ORDER BY _mr_rank) AS _mr_step,
      count(*) OVER (${partition}) AS _mr_steps FROM ${changes} AS event`;
    const validity = await scratch.keep(
      `SELECT _mr_id AS _mr_version_id, ${dialect.addMicroseconds(moment, '_mr_step - 1')} AS _mr_valid_from,
         CASE WHEN _mr_step < _mr_steps THEN ${dialect.addMicroseconds(moment, '_mr_step')} END AS _mr_valid_to
       FROM (${steps}) AS steps WHERE _mr_is_row = 1`,
    );
    return { validity, retires: `${STORED_ROW}._mr_valid_to IS NULL AND ${await this.findOutdated(changes)}` };
  }

  /** Without a merge key, the load stands for the whole table, and only a version that it repeats unchanged stays. */
  private async findOutdated(changes: string): Promise<string> {
    const { scratch, dialect, comparison, key } = this;
    if (this.write.mergeKey.length > 0) return dialect.hasMatch(comparison.lookUpStored(key, changes));
    const isUnchanged = dialect.hasNoMatch(comparison.lookUp(key, comparison.inKeyTable('event'), changes));
    const repeated = await scratch.keep(`SELECT * FROM ${this.events} AS event WHERE ${isUnchanged}`);
    return dialect.hasNoMatch(comparison.lookUpStored(key, repeated));
  }
}

/** The statement that adds the root table's new versions, given its incoming rows and `HistoryDecision.validity`. */
export function insertVersionsSql(
  dataset: Pick<SqlDataset, 'dialect' | 'table'>,
  table: TableData,
  rows: string,
  validity: string,
): string {
  const names = loadedColumns(table).map(([name]) => dataset.dialect.quoteName(name));
  const values = names.map((name) => `${INCOMING_ROW}.${name}`);
  return `INSERT INTO ${dataset.table(table.name)} (${names.join(', ')}, _mr_valid_from, _mr_valid_to)
    SELECT ${values.join(', ')}, _mr_times._mr_valid_from, _mr_times._mr_valid_to
    FROM ${rows} AS ${INCOMING_ROW} JOIN ${validity} AS _mr_times ON _mr_times._mr_version_id = ${INCOMING_ROW}._mr_id`;
}
