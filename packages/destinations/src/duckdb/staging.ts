import { randomUUID } from 'node:crypto';
import type { DuckDBDataset } from './dataset.js';

/** Table names come back in lower case, and a load id has one capital: the T in its time. */
const parseLoadId = (table: string): string => table.slice(0, table.indexOf('/')).replace('t', 'T');

/** Keeps rows until their load commits. Each pipeline has its own schema, which exists only while in use. */
export class StagingSchema {
  constructor(private readonly schema: DuckDBDataset) {}

  /** Gives the new table's full name. */
  async add(loadId: string, query: string): Promise<string> {
    const table = this.schema.table(`${loadId}/${randomUUID()}`);
    await this.schema.run(
      `CREATE SCHEMA IF NOT EXISTS ${this.schema.qualifiedName}; CREATE TABLE ${table} AS ${query}`,
    );
    return table;
  }

  async isEmpty(): Promise<boolean> {
    const names = await this.schema.tableNames();
    return names.size === 0;
  }

  async remove(isUnwanted: (loadId: string) => boolean): Promise<void> {
    const names = [...(await this.schema.tableNames())];
    const unwanted = names.filter((name) => isUnwanted(parseLoadId(name)));
    if (unwanted.length === 0) return;
    if (unwanted.length === names.length) return this.schema.run(`DROP SCHEMA ${this.schema.qualifiedName} CASCADE`);
    for (const name of unwanted) await this.schema.run(`DROP TABLE ${this.schema.table(name)}`);
  }
}
