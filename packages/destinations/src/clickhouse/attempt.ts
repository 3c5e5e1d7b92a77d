import type { Settings } from '@millrace/core';
import type { CommitAttempt, SqlSession } from '@millrace/connector';
import type { ClickHouseDatabase } from './database.js';
import { clickHouseDialect } from './dialect.js';
import { attemptPrefix, newToken } from './names.js';
import { DEFINE_SETTINGS, INSERT_SETTINGS, type ServerSettings } from './settings.js';

/**
 * One attempt at a commit, and the hidden tables that it builds. No statement here is ever repeated: after a failure,
 * a new attempt starts from nothing. The tables are dropped when the attempt is swept.
 */
export class AttemptContext {
  /** Runs the shared SQL of merge and history. Its scratch tables are the attempt's. */
  readonly session: SqlSession;

  constructor(
    readonly database: ClickHouseDatabase,
    readonly attempt: CommitAttempt,
    readonly settings: Settings,
  ) {
    const sessionSettings = { ...DEFINE_SETTINGS, ...INSERT_SETTINGS, database: database.name };
    this.session = {
      dialect: clickHouseDialect(() => database.table(this.newTableName('scratch'))),
      run: (sql) => this.run(sql, sessionSettings),
      select: (sql) => database.server.select(sql, { signal: attempt.signal }),
    };
  }

  /** A name that the attempt's sweep will find. */
  newTableName(role: string): string {
    return `${attemptPrefix(this.attempt.id)}${role}_${newToken()}`;
  }

  run(sql: string, settings?: ServerSettings): Promise<void> {
    return this.database.server.run(sql, { signal: this.attempt.signal, settings });
  }

  /** `definition` follows the name in CREATE TABLE. Gives the table as SQL. */
  async createTable(role: string, definition: string): Promise<string> {
    const table = this.database.table(this.newTableName(role));
    await this.run(`CREATE TABLE ${table} ${definition}`, DEFINE_SETTINGS);
    return table;
  }

  /** `target` is a table's name and then its columns in brackets. */
  insert(target: string, query: string): Promise<void> {
    return this.session.run(`INSERT INTO ${target} ${query}`);
  }
}
