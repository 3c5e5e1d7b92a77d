import { describeType, type KeySchema, type Schema, type TableSchema } from '@millrace/core';

/** The way to a key in the source's rows. Each step lists the spellings that have been seen. */
export type SourcePath = readonly (readonly string[])[];

export interface DescribedColumn {
  readonly name: string;
  readonly type: string;
  readonly sourcePath: SourcePath;
  /** The column whose misfits this one holds. */
  readonly variantOf?: string;
  /** It has held only nulls, so its type may still change. */
  readonly untyped: boolean;
}

export interface DescribedTable {
  readonly name: string;
  readonly parent: string | undefined;
  /** Of a nested table's list, within the parent's rows. */
  readonly sourcePath: SourcePath;
  readonly columns: readonly DescribedColumn[];
}

function* keysIn(keys: readonly KeySchema[], above: SourcePath = []): Generator<[KeySchema, SourcePath]> {
  for (const key of keys) {
    const path = [...above, key.spellings];
    yield [key, path];
    yield* keysIn(key.keys ?? [], path);
  }
}

function columnsOf({ columns, keys }: TableSchema): DescribedColumn[] {
  const origins = new Map<string | undefined, Pick<DescribedColumn, 'sourcePath' | 'variantOf'>>();
  for (const [{ column, variants = [] }, sourcePath] of keysIn(keys)) {
    origins.set(column, { sourcePath });
    for (const variant of variants) origins.set(variant, { sourcePath, variantOf: column });
  }
  return columns.map((column) => {
    const { sourcePath = [], variantOf } = origins.get(column.name) ?? {};
    return { name: column.name, type: describeType(column), sourcePath, variantOf, untyped: column.untyped ?? false };
  });
}

export function describeTables({ tables }: Schema): DescribedTable[] {
  const lists = new Map(
    tables.flatMap(({ keys }) => [...keysIn(keys)].map(([{ table }, path]) => [table, path] as const)),
  );
  return tables.map((table) => ({
    name: table.name,
    parent: table.parent,
    sourcePath: lists.get(table.name) ?? [],
    columns: columnsOf(table),
  }));
}
