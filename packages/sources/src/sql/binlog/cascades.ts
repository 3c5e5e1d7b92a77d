// InnoDB carries out a foreign key's actions itself, so the log has only the change that set them off.
import { Tokens } from './sql-tokens.js';
import type { TableName } from './table-map.js';

/** A change of another table, or of the same one, after which a table may have changed unseen. */
export interface Cascade {
  readonly parent: TableName;
  /** The parent's columns whose update sets it off. Without them, a delete does. */
  readonly onUpdateOf?: readonly string[];
  /** The columns that it sets. Without them, it deletes rows. */
  readonly sets?: readonly string[];
  /** The columns of the table's own foreign key, through which it arrives. */
  readonly through: readonly string[];
  /** The parent's columns that those refer to, unless other tables lie between. */
  readonly refersTo?: readonly string[];
}

/** What a table's definition says that bears on cascades. */
export interface ForeignKeys {
  /** Those of its own foreign keys. */
  readonly cascades: readonly Cascade[];
  /** MariaDB logs a delete from a table that keeps its history as an update. */
  readonly isVersioned: boolean;
}

export const NO_FOREIGN_KEYS: ForeignKeys = { cascades: [], isVersioned: false };

/** No column has this name, and one that the log lacks counts as updated. */
const ANY_COLUMN = '';

/** Reads what SHOW CREATE TABLE says. */
export function parseForeignKeys(definition: string, schema: string): ForeignKeys {
  const tokens = Tokens.of(definition, schema);
  tokens.find('(');
  const cascades = tokens.takeParts().flatMap((part) => {
    const key = part.read();
    if (!key.find('FOREIGN')) return [];
    const columns = key.takeNames();
    key.find('REFERENCES');
    const parent = key.takeTable();
    const referenced = key.takeNames();
    const link = { parent, through: columns, refersTo: referenced };
    const actions: Cascade[] = [];
    while (key.find('ON')) {
      const isDelete = key.take() === 'DELETE';
      if (key.accept('RESTRICT', 'NO')) continue;
      if (!isDelete) actions.push({ ...link, onUpdateOf: referenced, sets: columns });
      else actions.push(key.accept('CASCADE') ? link : { ...link, sets: columns });
    }
    return actions;
  });
  return { cascades, isVersioned: tokens.find('VERSIONING') !== undefined };
}

export const isSameColumn = (one: string, other: string): boolean => one.toLowerCase() === other.toLowerCase();

/** Tells whether what `earlier` does to a table sets off `later`, of which that table is the parent. */
function setsOff({ sets }: Cascade, { onUpdateOf }: Cascade): boolean {
  if (!sets || !onUpdateOf) return !sets && !onUpdateOf;
  return sets.some((name) => onUpdateOf.some((other) => isSameColumn(name, other)));
}

/** Gives every cascade that reaches a table, through any number of others. */
export async function traceCascades(
  table: TableName,
  readKeys: (table: TableName) => Promise<ForeignKeys>,
): Promise<Cascade[]> {
  const found = new Map<string, Cascade>();
  const add = (cascade: Cascade): void => void found.set(JSON.stringify(cascade), cascade);
  for (const cascade of (await readKeys(table)).cascades) add(cascade);
  // The loop also visits those that it adds.
  for (const later of found.values()) {
    const { cascades, isVersioned } = await readKeys(later.parent);
    if (isVersioned && !later.onUpdateOf) add({ ...later, onUpdateOf: [ANY_COLUMN], refersTo: undefined });
    for (const earlier of cascades)
      if (setsOff(earlier, later)) add({ ...earlier, sets: later.sets, through: later.through, refersTo: undefined });
  }
  return [...found.values()];
}
