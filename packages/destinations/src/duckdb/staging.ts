import { randomUUID } from 'node:crypto';
import type { Dataset } from './dataset.js';

/** Rows that wait for their load's commit, in a schema that is one pipeline's own. It is there only while it holds some. */
export class Staging {
  constructor(private readonly schema: Dataset) {}

  /** Gives the new table's full name. */
  async add(loadId: string, query: string): Promise<string> {
    const table = this.schema.table(`${loadId}/${randomUUID()}`);
    await this.schema.run(
      `CREATE SCHEMA IF NOT EXISTS ${this.schema.qualifiedName}; CREATE TABLE ${table} AS ${query}`,
    );
    return table;
  }

  async isEmpty(): Promise<boolean> {
    return (await this.schema.tableNames()).size === 0;
  }

  async remove(isDoomed: (loadId: string) => boolean): Promise<void> {
    const names = [...(await this.schema.tableNames())];
    // The names come in lower case, and a load id has one capital.
    const doomed = names.filter((name) => isDoomed(name.split('/')[0]!.replace('t', 'T')));
    if (doomed.length === 0) return;
    if (doomed.length === names.length) return this.schema.run(`DROP SCHEMA ${this.schema.qualifiedName} CASCADE`);
    for (const name of doomed) await this.schema.run(`DROP TABLE ${this.schema.table(name)}`);
  }
}
