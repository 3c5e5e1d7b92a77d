import { duckdb, filesystem, readJsonl } from 'millrace';
import { destinationSuite } from 'millrace/testing';
import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { sweepCases } from '../support/sweeps.js';
import { comparableTables } from '../support/tables.js';

const FOLDER = new URL('../../conformance/', import.meta.url);
const names = readdirSync(FOLDER, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.json'));
const cases = destinationSuite({ destination: duckdb(':memory:') }).filter(({ name }) =>
  name.startsWith('conformance'),
);

test('DuckDB is held to every case', () => expect(cases).toHaveLength(names.length));

for (const { name, run } of cases) test(name, run);

test.each(sweepCases(names, 8))('%s gives the same from a file', async (name) => {
  const { table, options, runs, contractFromRun = 1 } = JSON.parse(readFileSync(new URL(name, FOLDER), 'utf8'));
  async function outcome(isFile: boolean) {
    const { pipe, write, data } = memoryProject();
    const codes = [];
    for (const [index, rows] of (runs as unknown[][]).entries()) {
      write(`${index}.jsonl`, rows.map((row) => `${JSON.stringify(row)}\n`).join(''));
      const input = isFile
        ? filesystem({ bucketUrl: data, fileGlob: `${index}.jsonl` }).pipe(readJsonl({ emptyFiles: 'noRows' }))
        : rows;
      const run = pipe.run(input, {
        table,
        ...options,
        ...(index + 1 < contractFromRun && { schemaContract: undefined }),
      });
      codes.push(
        await run.then(
          () => undefined,
          (failure) => failure.code,
        ),
      );
    }
    const timeless = ({ _mr_valid_from, _mr_valid_to, ...row }: Record<string, any>) => ({
      ...row,
      isActive: !_mr_valid_to,
      _parent: !!row._parent,
      _root: !!row._root,
    });
    const tables = Object.entries(await comparableTables(pipe)).map(([each, { columns, rows }]) => [
      each,
      columns,
      rows.map((row) => JSON.stringify(timeless(row))).sort(),
    ]);
    return { codes, tables };
  }
  expect(await outcome(true)).toEqual(await outcome(false));
});
