import { describeType, type KeySchema, type Schema, type TableSchema } from '@millrace/core';

/** The path to a key in the source's rows. Each step pathsByTable the spellings that have been seen. */
export type SourcePath = readonly (readonly string[])[];

export interface DescribedColumn {
  readonly name: string;
  readonly type: string;
  readonly sourcePath: SourcePath;
  /** For a variant column, the column whose type its values did not fit. */
  readonly variantOf?: string;
  /** The column has held only nulls, so its type may still change. */
  readonly untyped: boolean;
}

export interface DescribedTable {
  readonly name: string;
  readonly parent: string | undefined;
  /** For a nested table, the path to its list within the parent's rows. */
  readonly sourcePath: SourcePath;
  readonly columns: readonly DescribedColumn[];
}

function* walkKeys(keys: readonly KeySchema[], parentPath: SourcePath = []): Generator<[KeySchema, SourcePath]> {
  for (const key of keys) {
    const path = [...parentPath, key.spellings];
    yield [key, path];
    yield* walkKeys(key.keys ?? [], path);
  }
}

function describeColumns({ columns, keys }: TableSchema): DescribedColumn[] {
  const origins = new Map<string | undefined, Pick<DescribedColumn, 'sourcePath' | 'variantOf'>>();
  for (const [{ column, variants = [] }, sourcePath] of walkKeys(keys)) {
    origins.set(column, { sourcePath });
    for (const variant of variants) origins.set(variant, { sourcePath, variantOf: column });
  }
  return columns.map((column) => {
    const { sourcePath = [], variantOf } = origins.get(column.name) ?? {};
    return { name: column.name, type: describeType(column), sourcePath, variantOf, untyped: column.untyped ?? false };
  });
}

export function describeTables({ tables }: Schema): DescribedTable[] {
  const pathsByTable = new Map(
    tables.flatMap(({ keys }) => [...walkKeys(keys)].map(([{ table }, path]) => [table, path] as const)),
  );
  return tables.map((table) => ({
    name: table.name,
    parent: table.parent,
    sourcePath: pathsByTable.get(table.name) ?? [],
    columns: describeColumns(table),
  }));
}
