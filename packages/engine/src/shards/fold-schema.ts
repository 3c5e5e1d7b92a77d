// A local run grows one schema in source order. A shard grows its own from an earlier state of it, and counts only
// where it is certain to have put each value where it would have from the present state.
import {
  sameType,
  spellingMarks,
  type ColumnSchema,
  type KeySchema,
  type Schema,
  type TableSchema,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';

export interface FoldRules {
  /** Whether a `bigint` column becomes `double` at its first fraction. */
  readonly mayWiden: boolean;
  /** For columns without values, which take the type that is there. */
  readonly keepsTypes?: boolean;
}

class Doubt extends Error {}

function ensure(isCertain: boolean): void {
  if (!isCertain) throw new Doubt();
}

interface Named {
  readonly name: string;
}

const byName = <Item extends Named>(items: readonly Item[] = []): Map<string, Item> =>
  new Map(items.map((item) => [item.name.toLowerCase(), item]));

/** The folded items in their order, and then the shard's new ones in theirs. */
function joined<Item extends Named>(
  folded: readonly Item[],
  base: readonly Item[] | undefined,
  own: readonly Item[],
  fold: (folded: Item, base: Item | undefined, own: Item) => Item,
): Item[] {
  const [items, before] = [byName(folded), byName(base)];
  for (const item of own) {
    const id = item.name.toLowerCase();
    const twin = items.get(id);
    ensure(!twin || twin.name === item.name);
    items.set(id, twin ? fold(twin, before.get(id), item) : item);
  }
  return [...items.values()];
}

const allKeys = (keys: readonly KeySchema[]): KeySchema[] => keys.flatMap((key) => [key, ...allKeys(key.keys ?? [])]);

const marksOf = ({ spellings }: KeySchema): string[] => [...new Set(spellings.flatMap(spellingMarks))];

export const areDistinct = (names: readonly string[]): boolean =>
  new Set(names.map((name) => name.toLowerCase())).size === names.length;

function foldColumn(
  folded: ColumnSchema,
  base: ColumnSchema | undefined,
  own: ColumnSchema,
  hasVariants: boolean,
  rules: FoldRules,
): ColumnSchema {
  if (own.untyped || folded.untyped) return own.untyped ? folded : own;
  if (rules.keepsTypes) return folded;
  // Text such as "1.5" fits a `double`, but goes to a variant while the column is still `bigint`.
  const wasDouble = base?.type === 'double' && !base.untyped;
  if (folded.type === 'double' && !wasDouble) ensure(!hasVariants);
  if (sameType(folded, own)) return own.hasWideIntegers ? own : folded;
  const [narrow, wide] = folded.type === 'double' ? [own, folded] : [folded, own];
  ensure(
    narrow.type === 'bigint' &&
      wide.type === 'double' &&
      !narrow.hasWideIntegers &&
      (wide === folded || rules.mayWiden),
  );
  return wide;
}

function foldKey(folded: KeySchema, base: KeySchema | undefined, own: KeySchema): KeySchema {
  const metNoNewSpelling =
    isDeepStrictEqual(own.spellings, base?.spellings) &&
    own.spellings.every((spelling) => folded.spellings.includes(spelling));
  ensure(metNoNewSpelling || isDeepStrictEqual(own.spellings, folded.spellings));
  const [column, table] = (['column', 'table'] as const).map((part) => {
    ensure(!folded[part] || !own[part] || folded[part] === own[part]);
    return folded[part] ?? own[part];
  });
  const variants = [...new Set([...(folded.variants ?? []), ...(own.variants ?? [])])];
  const keys = foldKeys(folded.keys ?? [], base?.keys, own.keys ?? []);
  return {
    name: folded.name,
    spellings: folded.spellings,
    ...(column && { column }),
    ...(variants.length > 0 && { variants }),
    ...(keys.length > 0 && { keys }),
    ...(table && { table }),
  };
}

function foldKeys(
  folded: readonly KeySchema[],
  base: readonly KeySchema[] | undefined,
  own: readonly KeySchema[],
): KeySchema[] {
  const known = new Set(base?.flatMap(({ spellings }) => spellings));
  const unseenMarks = new Set(
    folded.flatMap(({ spellings }) => spellings.filter((spelling) => !known.has(spelling)).flatMap(spellingMarks)),
  );
  const [present, before] = [byName(folded), byName(base)];
  const owners = new Map<string, number>();
  for (const mark of own.flatMap(marksOf)) owners.set(mark, (owners.get(mark) ?? 0) + 1);
  for (const key of own) {
    const id = key.name.toLowerCase();
    // A new key would have been taken for another spelling of one that the shard did not know.
    ensure(present.has(id) || !marksOf(key).some((mark) => unseenMarks.has(mark)));
    // Until the shard parted two spellings, it may have put the values of both in one place.
    ensure(
      isDeepStrictEqual(key.spellings, before.get(id)?.spellings) ||
        marksOf(key).every((mark) => owners.get(mark) === 1),
    );
  }
  return joined(folded, base, own, foldKey);
}

function foldTable(
  folded: TableSchema,
  base: TableSchema | undefined,
  own: TableSchema,
  rules: FoldRules,
): TableSchema {
  ensure(folded.parent === own.parent);
  const varied = new Set(allKeys(own.keys).flatMap(({ column, variants }) => (variants ? [column] : [])));
  const columns = joined(folded.columns, base?.columns, own.columns, (a, b, c) =>
    foldColumn(a, b, c, varied.has(c.name), rules),
  );
  const keys = foldKeys(folded.keys, base?.keys, own.keys);
  const types = new Map(columns.map(({ name, type }) => [name, type]));
  ensure(areDistinct(allKeys(keys).flatMap(({ column, variants = [] }) => (column ? [column, ...variants] : []))));
  ensure(allKeys(keys).every(({ variants = [] }) => areDistinct(variants.map((name) => types.get(name)!))));
  return { ...folded, columns, keys };
}

/** What `folded` would have become with the rows that made `own` of `base`. Gives `undefined` where that is not certain. */
export function foldSchema(
  folded: Schema,
  base: Schema | undefined,
  own: Schema,
  rules: FoldRules,
): Schema | undefined {
  if (isDeepStrictEqual(folded, base)) return own;
  try {
    const tables = joined(folded.tables, base?.tables, own.tables, (a, b, c) => foldTable(a, b, c, rules));
    ensure(areDistinct(tables.flatMap(({ keys }) => allKeys(keys).flatMap(({ table }) => table ?? []))));
    return { tables };
  } catch (error) {
    if (error instanceof Doubt) return undefined;
    throw error;
  }
}
