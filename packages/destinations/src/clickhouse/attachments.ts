import type { Attachments } from '@millrace/connector';
import type { Database } from './database.js';
import { CODES, hasCode } from './failures.js';
import { ATTACHMENTS_TABLE } from './names.js';
import { ALTER_SETTINGS, SYNCED } from './settings.js';
import { textSql } from './sql.js';

/** The journal's large texts, a row each, in a table that is made for the first. */
export class TableAttachments implements Attachments {
  private readonly table: string;

  constructor(private readonly database: Database) {
    this.table = database.table(ATTACHMENTS_TABLE);
  }

  async names(): Promise<string[]> {
    return (await this.select<{ name: string }>(`SELECT DISTINCT name FROM ${this.table}`)).map(({ name }) => name);
  }

  async get(name: string): Promise<string | undefined> {
    return (
      await this.select<{ text: string }>(`SELECT text FROM ${this.table} WHERE name = ${textSql(name)} LIMIT 1`)
    )[0]?.text;
  }

  async put(name: string, text: string): Promise<void> {
    const { database, table } = this;
    await database.create();
    await database.server.run(
      `CREATE TABLE IF NOT EXISTS ${table} (name String, text String) ENGINE = MergeTree ORDER BY name SETTINGS index_granularity = 1, ${SYNCED}`,
    );
    await database.server.insertRow(table, [name, text]);
  }

  delete(names: readonly string[]): Promise<void> {
    return this.database.server.run(
      `ALTER TABLE ${this.table} DELETE WHERE name IN (${names.map(textSql).join(', ')})`,
      { settings: ALTER_SETTINGS },
    );
  }

  private select<Row>(sql: string): Promise<Row[]> {
    return this.database.server
      .select<Row>(sql)
      .catch((error: unknown) =>
        hasCode(error, CODES.unknownTable, CODES.unknownDatabase) ? [] : Promise.reject(error),
      );
  }
}
