import type { Session } from './session.js';

/** Temporary tables. Each connection has its own, and a rollback leaves none. */
export class Scratch {
  private readonly names: string[] = [];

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
  add(table: string, query: string): Promise<void> {
    return this.fill(table, `INSERT INTO ${table} ${query}`);
  }

  async drop(): Promise<void> {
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
