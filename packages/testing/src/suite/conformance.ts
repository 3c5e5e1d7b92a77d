// Each case file gives a table name, resource options, the rows of each run, and the tables expected at the end. Rows
// compare unordered. In expected rows `_list_idx` is `_mr_list_idx`, `_parent` is the data of the row that
// `_mr_parent_id` points to, and `_active` is `_mr_valid_to IS NULL`.
import type { Abilities, PipelineError, ResourceOptions } from '@millrace/core';
import { duckdb } from '@millrace/destinations';
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { withoutInternalColumns, CaseContext, type SuiteCheck, type SuiteRow } from './case-context.js';

interface CaseTable {
  columns: Record<string, string>;
  rows: SuiteRow[];
}

type CaseTables = Record<string, CaseTable>;

interface ConformanceCase {
  readonly table: string;
  readonly options: ResourceOptions;
  readonly runs: readonly unknown[][];
  readonly errorOnRun?: number;
  /** The run that must read the stored rows, and so is refused by a destination without `query`. */
  readonly queriesOnRun?: number;
  readonly contractFromRun?: number;
  /** Without this ability, the case must end as it does in a DuckDB that lacks it too. */
  readonly needs?: 'widensIntegers' | 'holdsNul';
  readonly tables: CaseTables;
}

interface CaseOutcome {
  /** The runs that failed, from 1. */
  readonly failed: number[];
  readonly tables: Record<string, { columns: Record<string, string>; rows: string[] }>;
}

const withMilliseconds = (time: string): string => time.replace(/(:\d\d)(Z?)$/, '$1.000$2');
const CASE_FILE_FORMATS: Readonly<Record<string, (value: string) => string>> = {
  timestamp: withMilliseconds,
  datetime: withMilliseconds,
  decimal: (text) => (text.includes('.') ? text.replace(/\.?0*$/, '') : text),
};

const sortedKeys = (_key: string, value: unknown): unknown =>
  value?.constructor === Object
    ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
    : value;

const unordered = (tables: CaseTables): CaseOutcome['tables'] =>
  Object.fromEntries(
    Object.entries(tables).map(([name, { columns, rows }]) => [
      name,
      { columns, rows: rows.map((row) => JSON.stringify(row, sortedKeys)).sort() },
    ]),
  );

/** Writes a stored row's values as the case files do. */
function formatRow({ columns }: CaseTable, row: SuiteRow): SuiteRow {
  const formatted = Object.entries(withoutInternalColumns(row)).map(([name, value]): [string, unknown] => {
    const type = columns[name];
    const format = type === undefined ? undefined : CASE_FILE_FORMATS[type];
    return [name, format && value !== null ? format(value as string) : value];
  });
  return Object.fromEntries(formatted);
}

/** A nested table's parent is the table with the longest name that its own starts with. */
function findParent(name: string, tables: CaseTables): CaseTable | undefined {
  const ancestors = Object.keys(tables).filter((other) => name.startsWith(`${other}__`));
  const [parent] = ancestors.sort((a, b) => b.length - a.length);
  return parent === undefined ? undefined : tables[parent];
}

async function readTables(context: CaseContext): Promise<CaseTables> {
  const stored: CaseTables = {};
  for (const [name, types] of Object.entries(await context.columns())) {
    stored[name] = {
      columns: Object.fromEntries(Object.entries(types).map(([column, type]) => [column, type.replace(/\(.*/, '')])),
      rows: await context.rows(name),
    };
  }
  const toCaseRow = (table: CaseTable, parent: CaseTable | undefined, name: string, row: SuiteRow): SuiteRow => {
    const data = { ...formatRow(table, row), ...('_mr_valid_to' in row && { _active: row._mr_valid_to === null }) };
    if (!parent) return data;
    const owners = parent.rows.filter(({ _mr_id }) => _mr_id === row._mr_parent_id);
    const [owner] = owners;
    assert.ok(owner && owners.length === 1, `A row of ${name} has ${owners.length} parents.`);
    return { ...data, _list_idx: row._mr_list_idx, _parent: formatRow(parent, owner) };
  };
  return Object.fromEntries(
    Object.entries(stored).map(([name, table]) => {
      const parent = findParent(name, stored);
      return [name, { columns: table.columns, rows: table.rows.map((row) => toCaseRow(table, parent, name, row)) }];
    }),
  );
}

async function runCase(
  { table, options, runs, contractFromRun = 1 }: ConformanceCase,
  context: CaseContext,
): Promise<CaseOutcome & { isRefused: boolean }> {
  const pipe = context.pipeline();
  const failed: number[] = [];
  let isRefused = false;
  for (const [index, rows] of runs.entries()) {
    const given = { ...options, table, ...(index + 1 < contractFromRun && { schemaContract: undefined }) };
    const error = await pipe.run(rows, given).then(
      () => undefined,
      (failure: unknown) => failure as PipelineError,
    );
    if (error && (error.name !== 'PipelineError' || error.code === 'DESTINATION_FAILED')) throw error;
    if (error) failed.push(index + 1);
    isRefused = error?.code === 'INVALID_OPTION';
  }
  return { failed, isRefused, tables: unordered(await readTables(context)) };
}

async function run(given: ConformanceCase, context: CaseContext): Promise<void> {
  const { isRefused, ...outcome } = await runCase(given, context);
  const { abilities } = context;
  if (given.needs && abilities[given.needs] === false) {
    const { failed, tables } = await CaseContext.with({ ...duckdb(':memory:'), abilities }, (reference) =>
      runCase(given, reference),
    );
    return assert.deepEqual(outcome, { failed, tables });
  }
  // Options that are refused once are refused in every later run.
  const lacksQuery = given.queriesOnRun !== undefined && (await context.read(async ({ query }) => query === undefined));
  const errorOnRun = (lacksQuery ? given.queriesOnRun : given.errorOnRun) ?? Infinity;
  const runNumbers = given.runs.map((_, index) => index + 1);
  const failed = runNumbers.filter((number) => (isRefused ? number >= errorOnRun : number === errorOnRun));
  assert.deepEqual(outcome, { failed, tables: unordered(given.tables) });
}

export function conformanceChecks(folder: URL): SuiteCheck[] {
  return readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.json'))
    .sort()
    .map((name) => {
      const given = JSON.parse(readFileSync(new URL(name, folder), 'utf8')) as ConformanceCase;
      const isFor = ({ dispositions }: Abilities): boolean =>
        dispositions.includes(given.options.writeDisposition ?? 'append');
      return { name: `conformance: ${name.replace('.json', '')}`, isFor, run: (context) => run(given, context) };
    });
}
