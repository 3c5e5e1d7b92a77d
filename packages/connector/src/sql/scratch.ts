import type { KeyLookup } from './dialect.js';
import type { SqlSession } from './session.js';

/** The temporary tables of one write. Each connection has its own, and a rollback leaves none. */
export class ScratchTables {
  private readonly tables: string[] = [];
  private readonly readied = new Set<string>();

  constructor(readonly session: SqlSession) {}

  /** Keeps a query's rows until `drop`, and gives their table. */
  async keep(query: string): Promise<string> {
    const { dialect } = this.session;
    const table = dialect.temporaryTable(`_mr_scratch_${this.tables.length}`);
    await this.fill(table, dialect.createTemporary(table, query));
    this.tables.push(table);
    return table;
  }

  /** Adds a query's rows to a table that `keep` gave. */
  async add(table: string, query: string): Promise<void> {
    await this.readyForInserts(table);
    await this.fill(table, `INSERT INTO ${table} ${query}`);
  }

  /**
   * Takes away the rows for which the lookup, which knows them as `alias`, finds a match. Gives the remaining rows
   * for a FROM clause, to be used in place of `table` from then on.
   */
  async remove(table: string, alias: string, lookup: KeyLookup): Promise<string> {
    const { dialect } = this.session;
    if (dialect.avoidsDelete) return `(SELECT * FROM ${table} AS ${alias} WHERE ${dialect.hasNoMatch(lookup)})`;
    await this.session.run(`DELETE FROM ${table} AS ${alias} WHERE ${dialect.hasMatch(lookup)}`);
    return table;
  }

  async hasRows(table: string): Promise<boolean> {
    const rows = await this.session.select(`SELECT 1 FROM ${table} LIMIT 1`);
    return rows.length > 0;
  }

  /** Call it before putting rows in a kept table by other means than `add`. */
  async readyForInserts(table: string): Promise<void> {
    const statements = this.session.dialect.readyForInserts?.(table);
    if (statements === undefined || this.readied.has(table)) return;
    this.readied.add(table);
    await this.session.run(statements);
  }

  async drop(): Promise<void> {
    this.readied.clear();
    const statements = this.tables.splice(0).map((table) => `DROP TABLE ${table}`);
    if (statements.length > 0) await this.session.run(statements.join('; '));
  }

  private fill(table: string, statement: string): Promise<void> {
    const analyze = this.session.dialect.analyze?.(table);
    return this.session.run(analyze ? `${statement}; ${analyze}` : statement);
  }
}
