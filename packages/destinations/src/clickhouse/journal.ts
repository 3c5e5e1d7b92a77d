// An insert cannot be made conditional, but an ALTER is checked under the table's lock. So entries are rows that anyone
// may add, each naming the one before, and the only column of a second table names the last that counts. Swapping that
// column is the compare-and-swap. No name comes twice, so a caller that slept cannot win an old number.
import { checkFormatVersion, PipelineError } from '@millrace/core';
import type { Attachments, Journal, JournalEntry } from '@millrace/connector';
import { TableAttachments } from './attachments.js';
import type { Database } from './database.js';
import { CODES, hasCode } from './failures.js';
import { HEAD_TABLE, JOURNAL_TABLE, newToken } from './names.js';
import { ALTER_SETTINGS, SYNCED } from './settings.js';

/** Of the journal's tables, the steps in the entries, and the column types. */
const FORMAT_VERSION = 1;

interface Head {
  readonly number: number;
  readonly token: string;
}

const START: Head = { number: 0, token: 'start' };
const columnOf = ({ number, token }: Head): string => `v${FORMAT_VERSION}_${number}_${token}`;

export class TableJournal implements Journal {
  readonly attachments: Attachments;
  /** As last seen. */
  private head: Head | undefined;

  constructor(private readonly database: Database) {
    this.attachments = new TableAttachments(database);
  }

  async read(after: number): Promise<JournalEntry[]> {
    const { database } = this;
    for (let head = await this.readHead(); head && head.number > after;) {
      const sql = `SELECT number, token, previous, text FROM ${database.table(JOURNAL_TABLE)} WHERE number > ${after} AND number <= ${head.number}`;
      const rows = new Map(
        (await database.server.select<JournalEntry & Head & { previous: string }>(sql)).map((row) => [row.token, row]),
      );
      const entries: JournalEntry[] = [];
      for (let row = rows.get(head.token); row; row = rows.get(row.previous))
        entries.push({ number: row.number, text: row.text });
      if (entries.length > 0) return entries.reverse();
      // Others may have gone on, and pruned the entry.
      const lost = head;
      head = await this.readHead();
      if (head?.token === lost.token)
        throw new PipelineError(
          'DESTINATION_FAILED',
          `Entry ${lost.number} is missing from "${JOURNAL_TABLE}" in "${database.name}". Restore the database from a backup, or drop it.`,
        );
    }
    return [];
  }

  async append({ number, text }: JournalEntry): Promise<boolean> {
    const { database } = this;
    if (!this.head && number === 1) await this.create();
    const previous = this.head?.number === number - 1 ? this.head : await this.readHead();
    if (previous?.number !== number - 1) return false;
    const head = { number, token: newToken() };
    await database.server.insertRow(database.table(JOURNAL_TABLE), [number, head.token, previous.token, text]);
    try {
      await database.server.run(
        `ALTER TABLE ${database.table(HEAD_TABLE)} ADD COLUMN ${columnOf(head)} UInt8, DROP COLUMN ${columnOf(previous)}`,
      );
    } catch (error) {
      if (hasCode(error, CODES.noSuchColumn)) return false;
      throw error;
    }
    this.head = head;
    return true;
  }

  async prune(before: number): Promise<void> {
    await this.database.server.run(
      `ALTER TABLE ${this.database.table(JOURNAL_TABLE)} DELETE WHERE number < ${before}`,
      { settings: ALTER_SETTINGS },
    );
  }

  private async create(): Promise<void> {
    const { database } = this;
    await database.create();
    const engine = `MergeTree ORDER BY number SETTINGS ${SYNCED}`;
    await database.server.run(
      `CREATE TABLE IF NOT EXISTS ${database.table(JOURNAL_TABLE)} (number UInt64, token String, previous String, text String) ENGINE = ${engine}`,
    );
    await database.server.run(
      `CREATE TABLE IF NOT EXISTS ${database.table(HEAD_TABLE)} (${columnOf(START)} UInt8) ENGINE = Null`,
    );
    this.head = START;
  }

  private async readHead(): Promise<Head | undefined> {
    const { database } = this;
    try {
      const [column] = await database.server.select<{ name: string }>(`DESCRIBE TABLE ${database.table(HEAD_TABLE)}`);
      const [version, number, token] = column!.name.slice(1).split('_');
      checkFormatVersion(`The dataset "${database.name}"`, Number(version), FORMAT_VERSION);
      return (this.head = { number: Number(number), token: token! });
    } catch (error) {
      if (!hasCode(error, CODES.unknownTable, CODES.unknownDatabase)) throw error;
      return (this.head = undefined);
    }
  }
}
