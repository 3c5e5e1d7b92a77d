// Each case gives a table name, resource options, the rows of each run, and the tables expected at the end. Rows
// compare unordered. In expected rows `_list_idx` is `_mr_list_idx`, `_parent` is the data of the row that
// `_mr_parent_id` points to, and `_active` is `_mr_valid_to IS NULL`.
import { filesystem, readJsonl } from 'millrace';
import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, type Row, type StoredTable } from '../support/tables.js';

const withMilliseconds = (time: string) => time.replace(/(:\d\d)(Z?)$/, '$1.000$2');
const AS_WRITTEN: Record<string, (value: string) => string> = {
  timestamp: withMilliseconds,
  datetime: withMilliseconds,
  decimal: (text) => (text.includes('.') ? text.replace(/\.?0*$/, '') : text),
};

const dataOf = ({ columns }: StoredTable, row: Row): Row =>
  Object.fromEntries(Object.entries(columns).map(([name, type]) => [name, row[name] !== null && AS_WRITTEN[type] ? AS_WRITTEN[type](row[name]) : row[name]]));

function asInCases(stored: Record<string, StoredTable>) {
  const entries = Object.entries(stored).map(([name, table]) => {
    const parent = stored[Object.keys(stored).filter((other) => name.startsWith(`${other}__`)).sort((a, b) => b.length - a.length)[0]!];
    const rows = table.rows.map((row) => {
      const data = { ...dataOf(table, row), ...('_mr_valid_to' in row && { _active: row._mr_valid_to === null }) };
      if (!parent) return data;
      const owners = parent.rows.filter(({ _mr_id }) => _mr_id === row._mr_parent_id);
      expect(owners).toHaveLength(1);
      return { ...data, _list_idx: row._mr_list_idx, _parent: dataOf(parent, owners[0]!) };
    });
    return [name, { columns: table.columns, rows }];
  });
  return Object.fromEntries(entries);
}

const canonical = (row: Row) => JSON.stringify(row, (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value));
const unordered = (tables: Record<string, StoredTable>) =>
  Object.fromEntries(Object.entries(tables).map(([name, { columns, rows }]) => [name, { columns, rows: rows.map(canonical).sort() }]));

describe.each(['shape', 'write'])('%s', (group) => {
  const folder = new URL(`${group}/`, import.meta.url);
  const cases = readdirSync(folder).flatMap((name) => ['rows', 'a file'].map((route) => [name.replace('.json', ''), route]));

  test.each(cases)('%s, from %s', async (name, route) => {
    const { table, options, runs, errorOnRun, contractFromRun = 1, tables } = JSON.parse(readFileSync(new URL(`${name}.json`, folder), 'utf8'));
    const { pipe, write, data } = memoryProject();
    let isRefused = false;
    for (const [index, rows] of (runs as unknown[][]).entries()) {
      write(`${index}.jsonl`, rows.map((row) => `${JSON.stringify(row)}\n`).join(''));
      const input = route === 'rows' ? rows : filesystem({ bucketUrl: data, fileGlob: `${index}.jsonl` }).pipe(readJsonl());
      const run = pipe.run(input, { table, ...options, ...(index + 1 < contractFromRun && { schemaContract: undefined }) });
      const error = await run.then(() => undefined, (failure) => failure);
      expect(error?.name, `run ${index + 1}: ${error?.message}`).toBe(index + 1 === errorOnRun || isRefused ? 'PipelineError' : undefined);
      // Options that are refused once are refused in every later run.
      isRefused = error?.code === 'INVALID_OPTION';
    }
    expect(unordered(asInCases(await readTables(pipe)))).toEqual(unordered(tables));
  });
});
