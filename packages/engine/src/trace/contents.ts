// What a run's packages held: their tables, and what those changed in the schema.
import {
  describeType,
  sameType,
  type KeySchema,
  type SchemaChange,
  type TableSchema,
  type TraceTable,
} from '@millrace/core';
import { countRows, listTableParts, type Manifest, type PackageWrite, type Part } from '../packages/manifest.js';
import type { Meter } from '../run/meter.js';

export const MAX_SCHEMA_CHANGES = 1000;

export interface PartsSize {
  rows: number;
  bytes: number;
  files: number;
  filesInPlace: number;
}

export function measureParts(parts: readonly Part[]): PartsSize {
  const inPlace = new Map(
    parts.flatMap((part) => ('sources' in part ? part.sources.map(({ path, size }) => [path, size] as const) : [])),
  );
  const size = { rows: countRows(parts), bytes: 0, files: inPlace.size, filesInPlace: inPlace.size };
  for (const bytes of inPlace.values()) size.bytes += bytes;
  for (const part of parts) {
    if ('sources' in part) continue;
    size.bytes += part.bytes;
    size.files += 'files' in part ? part.files : 1;
  }
  return size;
}

const listVariants = (keys: readonly KeySchema[]): string[] =>
  keys.flatMap((key) => [...(key.variants ?? []), ...listVariants(key.keys ?? [])]);

function listColumnChanges({ name: table, columns, keys }: TableSchema, base: TableSchema | undefined): SchemaChange[] {
  const stored = new Map(base?.columns.map((column) => [column.name, column]));
  const variants = new Set(listVariants(keys));
  return columns.flatMap((column): SchemaChange[] => {
    const before = stored.get(column.name);
    const change = { table, column: column.name, to: describeType(column) };
    if (!before) return [{ ...change, change: variants.has(column.name) ? 'new variant' : 'new column' }];
    return sameType(before, column) ? [] : [{ ...change, change: 'new type', from: describeType(before) }];
  });
}

/** What a package does to the schemas of the user's tables, and what has changed in their sources. */
export function listSchemaChanges(
  { writes, sourceChanges = [] }: Manifest,
  listsFirstColumns: boolean = false,
): SchemaChange[] {
  const changes = writes.flatMap(({ schema, base }) =>
    schema.tables
      .filter(({ name }) => !name.startsWith('_mr_'))
      .flatMap((table): SchemaChange[] => {
        const stored = base?.tables.find(({ name }) => name === table.name);
        const columns = stored || listsFirstColumns ? listColumnChanges(table, stored) : [];
        return stored ? columns : [{ table: table.name, change: 'new table' }, ...columns];
      }),
  );
  return [...sourceChanges, ...changes];
}

function findLargestColumn(columns: ReadonlyMap<string, number> | undefined): TraceTable['largestColumn'] {
  const bySize = [...(columns ?? [])].map(([name, bytes]) => ({ name, bytes })).sort((a, b) => b.bytes - a.bytes);
  const total = bySize.reduce((sum, { bytes }) => sum + bytes, 0);
  const [largest] = bySize;
  return largest && total > 0 ? { ...largest, share: largest.bytes / total } : undefined;
}

export class PackageContents {
  readonly schemaChanges: SchemaChange[] = [];
  private readonly tables = new Map<string, TraceTable & PartsSize>();

  /** Adds a package's tables to the totals. Its schema changes count only if it has loaded. */
  add(manifest: Manifest, findResource: (write: PackageWrite) => string, hasLoaded: boolean): void {
    if (hasLoaded)
      this.schemaChanges.push(...listSchemaChanges(manifest).slice(0, MAX_SCHEMA_CHANGES - this.schemaChanges.length));
    for (const write of manifest.writes) {
      for (const [schema, parts] of listTableParts(write)) {
        const { name, parent, columns } = schema;
        if (name.startsWith('_mr_')) continue;
        const base = write.base?.tables.find((table) => table.name === name);
        const empty = { rows: 0, bytes: 0, files: 0, filesInPlace: 0, columns: 0, loadSeconds: 0 };
        const table = this.tables.get(name) ?? {
          name,
          resource: findResource(write),
          parent,
          disposition: write.disposition,
          isNew: !base,
          ...empty,
        };
        const size = measureParts(parts);
        for (const total of ['rows', 'bytes', 'files', 'filesInPlace'] as const) table[total] += size[total];
        table.columns = columns.length;
        this.tables.set(name, table);
      }
    }
  }

  tablesWith({ loadSeconds, columnBytes }: Meter): TraceTable[] {
    return [...this.tables.values()].map((table) => ({
      ...table,
      loadSeconds: loadSeconds.get(table.name) ?? 0,
      largestColumn: findLargestColumn(columnBytes.get(table.name)),
    }));
  }
}
