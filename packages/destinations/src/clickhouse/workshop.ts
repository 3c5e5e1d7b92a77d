import type { Settings } from '@millrace/core';
import type { CommitAttempt } from '@millrace/connector';
import type { Database } from './database.js';
import { newToken, prefixOfAttempt } from './names.js';
import { DEFINE_SETTINGS, INSERT_SETTINGS, type ServerSettings } from './settings.js';

/** Where an attempt builds its tables. Nothing here is repeated: after a failure, a new attempt starts from nothing. */
export class Workshop {
  constructor(
    readonly database: Database,
    readonly attempt: CommitAttempt,
    readonly settings: Settings,
  ) {}

  /** For a table that the attempt's sweep will find. */
  newName(role: string): string {
    return `${prefixOfAttempt(this.attempt.id)}${role}_${newToken()}`;
  }

  run(sql: string, settings?: ServerSettings): Promise<void> {
    return this.database.server.run(sql, { signal: this.attempt.signal, settings });
  }

  select<Row>(sql: string): Promise<Row[]> {
    return this.database.server.select<Row>(sql, { signal: this.attempt.signal });
  }

  /** `definition` follows the name in CREATE TABLE. Gives the table as SQL. */
  async scratch(role: string, definition: string): Promise<string> {
    const table = this.database.table(this.newName(role));
    await this.run(`CREATE TABLE ${table} ${definition}`, DEFINE_SETTINGS);
    return table;
  }

  fill(target: string, query: string): Promise<void> {
    return this.run(`INSERT INTO ${target} ${query}`, { ...INSERT_SETTINGS, database: this.database.name });
  }
}
