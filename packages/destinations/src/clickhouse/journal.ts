// An insert cannot be made conditional, but an ALTER is checked under the table's lock. So entries are rows that anyone
// may add, each naming the one before, and the only column of a second table names the last that counts. Swapping that
// column is the compare-and-swap. No name comes twice, so a caller that stalled cannot win an old number.
import { checkFormatVersion, PipelineError } from '@millrace/core';
import type { Attachments, Journal, JournalEntry } from '@millrace/connector';
import { TableAttachments } from './attachments.js';
import type { ClickHouseDatabase } from './database.js';
import { CODES, hasCode } from './failures.js';
import { HEAD_TABLE, JOURNAL_TABLE, newToken } from './names.js';
import { ALTER_SETTINGS, FSYNC_SETTINGS } from './settings.js';

/** The version of the journal's tables, of the steps in its entries, and of the column types. */
const FORMAT_VERSION = 1;

interface JournalHead {
  readonly number: number;
  readonly token: string;
}

/** An entry as its table has it. `previous` is the token of the entry before. */
type JournalRow = JournalEntry & JournalHead & { previous: string };

const START: JournalHead = { number: 0, token: 'start' };
const headColumn = ({ number, token }: JournalHead): string => `v${FORMAT_VERSION}_${number}_${token}`;

export class TableJournal implements Journal {
  readonly attachments: Attachments;
  /** The head as it was last seen. */
  private head: JournalHead | undefined;

  constructor(private readonly database: ClickHouseDatabase) {
    this.attachments = new TableAttachments(database);
  }

  async read(after: number): Promise<JournalEntry[]> {
    let head = await this.readHead();
    while (head && head.number > after) {
      const entries = await this.readChain(after, head);
      if (entries.length > 0) return entries;
      // Other writers may have gone on meanwhile, and pruned the entry that was the head.
      const lost = head;
      head = await this.readHead();
      if (head?.token === lost.token) {
        throw new PipelineError(
          'DESTINATION_FAILED',
          `Entry ${lost.number} is missing from "${JOURNAL_TABLE}" in "${this.database.name}". ` +
            'Restore the database from a backup, or drop it.',
        );
      }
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
    const swap = `ADD COLUMN ${headColumn(head)} UInt8, DROP COLUMN ${headColumn(previous)}`;
    try {
      await database.server.run(`ALTER TABLE ${database.table(HEAD_TABLE)} ${swap}`);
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
    const columns = 'number UInt64, token String, previous String, text String';
    const engine = `MergeTree ORDER BY number SETTINGS ${FSYNC_SETTINGS}`;
    await database.server.run(
      `CREATE TABLE IF NOT EXISTS ${database.table(JOURNAL_TABLE)} (${columns}) ENGINE = ${engine}`,
    );
    await database.server.run(
      `CREATE TABLE IF NOT EXISTS ${database.table(HEAD_TABLE)} (${headColumn(START)} UInt8) ENGINE = Null`,
    );
    this.head = START;
  }

  /** Follows the links back from the head, which passes over the rows of those who lost a race. Oldest first. */
  private async readChain(after: number, head: JournalHead): Promise<JournalEntry[]> {
    const { database } = this;
    const rows = await database.server.select<JournalRow>(
      `SELECT number, token, previous, text FROM ${database.table(JOURNAL_TABLE)}
       WHERE number > ${after} AND number <= ${head.number}`,
    );
    const byToken = new Map(rows.map((row) => [row.token, row]));
    const entries: JournalEntry[] = [];
    for (let row = byToken.get(head.token); row; row = byToken.get(row.previous))
      entries.push({ number: row.number, text: row.text });
    return entries.reverse();
  }

  private async readHead(): Promise<JournalHead | undefined> {
    const { database } = this;
    try {
      const [column] = await database.server.select<{ name: string }>(`DESCRIBE TABLE ${database.table(HEAD_TABLE)}`);
      const [version, number, token] = column!.name.slice(1).split('_');
      checkFormatVersion(`The dataset "${database.name}"`, Number(version), FORMAT_VERSION);
      this.head = { number: Number(number), token: token! };
    } catch (error) {
      if (!hasCode(error, CODES.unknownTable, CODES.unknownDatabase)) throw error;
      this.head = undefined;
    }
    return this.head;
  }
}
