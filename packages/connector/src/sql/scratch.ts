import type { Session } from './session.js';

/** Temporary tables. Each connection has its own, and a rollback leaves none. */
export class Scratch {
  private readonly names: string[] = [];
  private readonly readied = new Set<string>();

  constructor(readonly session: Session) {}

  /** Keeps a query's rows until `drop`, and gives their table. */
  async keep(query: string): Promise<string> {
    const { dialect } = this.session;
    const name = `${dialect.temporary}._mr_scratch_${this.names.length}`;
    await this.fill(name, `CREATE TEMP TABLE ${name} AS ${query}`);
    this.names.push(name);
    return name;
  }

  /** Adds a query's rows to a table that `keep` gave. */
  async add(table: string, query: string): Promise<void> {
    await this.readyForInserts(table);
    await this.fill(table, `INSERT INTO ${table} ${query}`);
  }

  /** Must come before rows are put in a kept table by other means than `add`. */
  async readyForInserts(table: string): Promise<void> {
    const statements = this.session.dialect.readyForInserts?.(table);
    if (statements === undefined || this.readied.has(table)) return;
    this.readied.add(table);
    await this.session.run(statements);
  }

  async drop(): Promise<void> {
    this.readied.clear();
    if (this.names.length > 0)
      await this.session.run(
        this.names
          .splice(0)
          .map((name) => `DROP TABLE ${name}`)
          .join('; '),
      );
  }

  private fill(table: string, statement: string): Promise<void> {
    const analyze = this.session.dialect.analyze?.(table);
    return this.session.run(analyze ? `${statement}; ${analyze}` : statement);
  }
}
