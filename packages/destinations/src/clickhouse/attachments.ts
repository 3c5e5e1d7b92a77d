import type { Attachments } from '@millrace/connector';
import type { ClickHouseDatabase } from './database.js';
import { CODES, hasCode } from './failures.js';
import { ATTACHMENTS_TABLE } from './names.js';
import { ALTER_SETTINGS, FSYNC_SETTINGS } from './settings.js';
import { textSql } from './sql.js';

/** The journal's large texts, a row each. Their table is made when the first one comes. */
export class TableAttachments implements Attachments {
  private readonly table: string;

  constructor(private readonly database: ClickHouseDatabase) {
    this.table = database.table(ATTACHMENTS_TABLE);
  }

  async names(): Promise<string[]> {
    const rows = await this.select<{ name: string }>(`SELECT DISTINCT name FROM ${this.table}`);
    return rows.map(({ name }) => name);
  }

  async get(name: string): Promise<string | undefined> {
    const sql = `SELECT text FROM ${this.table} WHERE name = ${textSql(name)} LIMIT 1`;
    const [row] = await this.select<{ text: string }>(sql);
    return row?.text;
  }

  async put(name: string, text: string): Promise<void> {
    const { database, table } = this;
    await database.create();
    await database.server.run(
      `CREATE TABLE IF NOT EXISTS ${table} (name String, text String)
       ENGINE = MergeTree ORDER BY name SETTINGS index_granularity = 1, ${FSYNC_SETTINGS}`,
    );
    await database.server.insertRow(table, [name, text]);
  }

  delete(names: readonly string[]): Promise<void> {
    return this.database.server.run(
      `ALTER TABLE ${this.table} DELETE WHERE name IN (${names.map(textSql).join(', ')})`,
      { settings: ALTER_SETTINGS },
    );
  }

  /** A table that has not been made yet has no rows. */
  private async select<Result>(sql: string): Promise<Result[]> {
    try {
      return await this.database.server.select<Result>(sql);
    } catch (error) {
      if (hasCode(error, CODES.unknownTable, CODES.unknownDatabase)) return [];
      throw error;
    }
  }
}
