// The journal keeps a schema after the user has dropped its tables, so only the destination can tell which still count.
import { rootTableName, type Schema } from '@millrace/core';
import type { StepwiseTables } from './contract.js';

/** Up to this many schemas, one listing of all tables costs less than looking up a few. */
const MAX_SCHEMAS_TO_LIST = 32;

/** Remembers which schemas have tables, since a run asks several times for each load. */
export class ExistingTables {
  private head: number | undefined;
  private readonly hasTables = new Map<Schema, boolean>();

  constructor(private readonly tables: Pick<StepwiseTables<unknown>, 'names'>) {}

  /** Keeps what is known only if the journal's head is still the same. `undefined` always forgets it. */
  forgetUnless(head: number | undefined): void {
    if (head === undefined || head !== this.head) this.hasTables.clear();
    this.head = head;
  }

  /** Gives the schemas that still have a table. `only` names the wanted root tables, in lower case. */
  async pickSchemas(stored: readonly Schema[], only?: readonly string[]): Promise<Schema[]> {
    const roots = only && new Set(only);
    const wanted = stored.filter((schema) => roots?.has(rootTableName(schema).toLowerCase()) ?? true);
    const unknown = wanted.filter((schema) => !this.hasTables.has(schema));
    if (unknown.length === 0) return wanted.filter((schema) => this.hasTables.get(schema));

    const looksUp = stored.length > MAX_SCHEMAS_TO_LIST && wanted.length <= MAX_SCHEMAS_TO_LIST;
    const names = looksUp ? wanted.flatMap(({ tables }) => tables.map(({ name }) => name)) : undefined;
    const existing = new Set((await this.tables.names(names)).map((name) => name.toLowerCase()));
    const hasTables = ({ tables }: Schema): boolean => tables.some(({ name }) => existing.has(name.toLowerCase()));
    for (const schema of looksUp ? wanted : stored) this.hasTables.set(schema, hasTables(schema));
    return wanted.filter(hasTables);
  }
}
