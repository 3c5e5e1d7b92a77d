// Looks through the columns that count nanoseconds, since their values decide their type.
import type { DuckDBConnection } from '@duckdb/node-api';
import type { InternalReadContext } from '@millrace/core';
import { readFilesSql, type SelectedColumn } from './columns.js';
import type { NanosecondLeaves } from './convert.js';
import { unreadableColumn } from './errors.js';
import { finerThanMicrosSql, isInt96 } from './leaves.js';
import { listLeaves, type LeafShape, type ValueSql } from './shape.js';
import type { SchemaGroup } from './summaries.js';

interface MatchingLeaf {
  readonly key: string;
  readonly leaf: LeafShape;
  /** The first file in which a value meets the condition. */
  readonly label: string;
}

interface LeafSearch {
  readonly int96As: 'struct' | 'timestamp';
  /** Only the leaves that get a condition are read. */
  readonly condition: (leaf: LeafShape) => ValueSql | undefined;
}

/** Finds the leaves in which some value meets their condition. */
async function findLeaves(
  connection: DuckDBConnection,
  group: SchemaGroup,
  columns: readonly SelectedColumn[],
  search: LeafSearch,
): Promise<MatchingLeaf[]> {
  const probes = columns.flatMap(({ key, alias, shape }) =>
    listLeaves(shape).flatMap(({ leaf, anyValue }) => {
      const condition = search.condition(leaf);
      return condition ? [{ key, leaf, sql: `min(file_index) FILTER (${anyValue(condition)(alias)})` }] : [];
    }),
  );
  if (probes.length === 0) return [];
  const selections = probes.map(({ sql }) => sql).join(', ');
  const result = await connection.runAndReadAll(`SELECT ${selections} FROM ${readFilesSql(group, search.int96As)}`);
  const [fileIndexes = []] = result.getRows();
  return probes.flatMap(({ key, leaf }, index) => {
    const fileIndex = fileIndexes[index];
    const summary = fileIndex === null ? undefined : group[Number(fileIndex)];
    return summary ? [{ key, leaf, label: summary.file.label }] : [];
  });
}

const outsideFourDigitYearsSql: ValueSql = (value) =>
  `${value} NOT BETWEEN TIMESTAMP '0001-01-01' AND TIMESTAMP '9999-12-31 23:59:59.999999'`;

/** Writers overflow distant INT96 times in different ways, so such a time cannot be trusted. */
async function checkInt96Range(
  connection: DuckDBConnection,
  group: SchemaGroup,
  columns: readonly SelectedColumn[],
): Promise<void> {
  const [distant] = await findLeaves(connection, group, columns, {
    int96As: 'timestamp',
    condition: (leaf) => (isInt96(leaf) ? outsideFourDigitYearsSql : undefined),
  });
  if (!distant) return;
  const problem =
    'holds an INT96 time outside the years 1 to 9999, which cannot be read reliably. Export it as TIMESTAMP_MICROS';
  throw unreadableColumn(distant.label, distant.key, problem);
}

/** Finds the leaves that must load as text, and warns of each. */
export async function findNanosecondLeaves(
  connection: DuckDBConnection,
  group: SchemaGroup,
  columns: readonly SelectedColumn[],
  { report, sharding }: InternalReadContext,
): Promise<NanosecondLeaves> {
  // This check must come first, because reading a distant INT96 time as a struct brings DuckDB down.
  await checkInt96Range(connection, group, columns);
  const matches = await findLeaves(connection, group, columns, { int96As: 'struct', condition: finerThanMicrosSql });
  for (const { key, label } of matches) {
    report.warn(`${label}: "${key}" holds times finer than a microsecond, so they are read as exact text.`);
  }
  const asText = new Set(matches.map(({ leaf }) => leaf));
  if (sharding.phase === 'off') return asText;

  // The shards of a distributed run must agree on each column's type.
  for (const { key, shape } of columns) {
    const candidates = listLeaves(shape).filter(({ leaf }) => finerThanMicrosSql(leaf));
    if (candidates.length === 0) continue;
    const answers = candidates.map(({ leaf }) => asText.has(leaf));
    sharding.decide(`whether "${key}" holds times finer than a microsecond`, answers.join());
  }
  return asText;
}
