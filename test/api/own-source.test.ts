// A source and a file reader that are written with nothing but the built `millrace/connector`.
import { tableFromArrays } from 'apache-arrow';
import { filesystem } from 'millrace';
import {
  defineDynamicSource,
  defineFileReader,
  flowFromPages,
  pageLimits,
  type CursorRange,
  type SourceField,
} from 'millrace/connector';
import { appendFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { memoryProject } from '../support/project.js';

const FIELDS: SourceField[] = [
  { key: 'id', type: { type: 'bigint' } },
  { key: 'amount', type: { type: 'decimal', precision: 12, scale: 2 } },
  { key: 'code', type: { type: 'text' } },
];

/** A source over lines such as `1;9.50`, which notes the cursor that each reading was shown. */
function ledger(lines: string[]) {
  const cursors: (CursorRange | undefined)[] = [];
  const flow = flowFromPages(async function* ({ hints, report, waitForTurn }) {
    await waitForTurn();
    cursors.push(hints.cursor);
    report.warn('The ledger is a copy.');
    const rows = [];
    for (const [index, line] of lines.entries()) {
      const [id, amount] = line.split(';');
      if (amount === undefined) report.badRow({ position: `entry ${index}`, reason: 'It has no amount.', row: line });
      else if (Number(id) >= Number(hints.cursor?.start ?? 0))
        rows.push({ id: Number(id), amount, code: '2025-01-01' });
    }
    yield { kind: 'rows', rows, fields: FIELDS };
  });
  return { flow, cursors };
}

const typesIn = async (pipe, table: string) =>
  (await pipe.query(`SELECT column_type FROM (DESCRIBE ${table}) WHERE column_name NOT LIKE '_mr%'`)).map(
    ({ column_type }) => column_type,
  );

describe('a source of pages', () => {
  test('loads with its stated types, and is shown the cursor unless a step comes between', async () => {
    const { pipe } = memoryProject();
    const lines = ['1;9.50', '2;0.10'];
    const { flow, cursors } = ledger(lines);
    const options = { table: 't', incremental: { cursor: 'id' } };

    const { warnings } = await pipe.run(flow, options);
    expect(warnings).toMatchObject([{ message: 'The ledger is a copy.' }]);
    expect(await typesIn(pipe, 't')).toEqual(['BIGINT', 'DECIMAL(12,2)', 'VARCHAR']);
    lines.push('3;7.00');
    await pipe.run(flow, options);
    await pipe.run(
      flow.map((row) => row),
      options,
    );

    expect(cursors).toMatchObject([{ path: 'id', start: undefined }, { start: 2, direction: 'asc' }, undefined]);
    expect(await pipe.query('SELECT id, amount FROM t ORDER BY id')).toEqual([
      { id: 1, amount: '9.50' },
      { id: 2, amount: '0.10' },
      { id: 3, amount: '7.00' },
    ]);
  });

  test('has its bad rows refused or quarantined', async () => {
    const { pipe } = memoryProject();
    const { flow } = ledger(['1;9.50', 'torn']);
    await expect(pipe.run(flow, { table: 't' })).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringContaining('entry 1'),
    });
    await pipe.run(flow, { table: 't', onBadRow: 'quarantine' });
    expect(await pipe.query('SELECT id FROM t')).toEqual([{ id: 1 }]);
    expect(await pipe.query('SELECT position FROM _mr_quarantine')).toEqual([{ position: 'entry 1' }]);
  });

  test('may give Arrow, and is told the page limits and the stored types', async () => {
    const { pipe } = memoryProject({ pageSize: 7 });
    const told = [];
    const flow = flowFromPages(function* (context) {
      told.push([context.hints.isDirect, pageLimits(context).rows, context.hints.knownType('n')]);
      yield { kind: 'arrow', batch: tableFromArrays({ n: Float64Array.of(1, 2) }).batches[0] };
    });
    await pipe.run(flow, { table: 't' });
    await pipe.run(flow.limit(1), { table: 't' });
    expect(told).toEqual([
      [true, 7, undefined],
      [false, 7, { type: 'double' }],
    ]);
    expect(await pipe.query('SELECT n FROM t ORDER BY n')).toEqual([{ n: 1 }, { n: 1 }, { n: 2 }]);
  });

  test('works outside a pipeline', async () => {
    const emitWarning = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
    onTestFinished(() => emitWarning.mockRestore());
    const firstPage = (lines: string[]) => ledger(lines).flow[Symbol.asyncIterator]().next();
    expect((await firstPage(['1;9.50'])).value).toMatchObject([{ id: 1, amount: '9.50' }]);
    expect(emitWarning).toHaveBeenCalledWith('The ledger is a copy.', 'MillraceWarning');
    await expect(firstPage(['torn'])).rejects.toMatchObject({ code: 'BAD_ROW' });
  });

  const typed = (type: unknown) => ({ kind: 'rows', rows: [{ a: 1 }], fields: [{ key: 'a', type }] });
  test.each([
    ['bare rows', [{ a: 1 }], 'not a page'],
    ['a private kind of page', { kind: 'scan', sql: 'SELECT 1' }, 'not a page'],
    ['an Arrow table as a batch', { kind: 'arrow', batch: tableFromArrays({ a: [1] }) }, 'not a page'],
    ['a type as a string', typed('text'), `for "a", a type is an object`],
    ['an unknown type', typed({ type: 'list', item: { type: 'string' } }), 'there is no type "string"'],
    ['a decimal without digits', typed({ type: 'decimal' }), 'a decimal needs a "precision"'],
  ])('is refused, and closed, when it yields %s', async (_name, page, message) => {
    let isClosed = false;
    const flow = flowFromPages(function* () {
      try {
        yield page as any;
      } finally {
        isClosed = true;
      }
    });
    await expect(memoryProject().pipe.run(flow, { table: 't' })).rejects.toMatchObject({
      code: 'INVALID_SOURCE',
      message: expect.stringContaining(message),
    });
    expect(isClosed).toBe(true);
  });
});

describe('a file reader', () => {
  const spec = { name: 'readProperties', hasLines: true, fileColumn: 'file' };
  const readProperties = defineFileReader(spec, async function* (files, { report }) {
    for await (const file of files) {
      const rows = [];
      for await (const line of createInterface({ input: file.open() })) {
        const [key, value] = line.split('=');
        if (value === undefined) report.badRow({ position: file.name, reason: 'It has no "=".', row: line });
        else rows.push({ key, value, file: file.url });
      }
      yield { kind: 'rows', rows };
    }
  });

  test('loads new files, the new lines of a grown one, and a rewritten one in place of its rows', async () => {
    const { pipe, write, data } = memoryProject();
    const load = async () => {
      const files = filesystem({ bucketUrl: data, incremental: true, onChange: 'replace' });
      const { tables } = await pipe.run(files.pipe(readProperties), { table: 't', onBadRow: 'quarantine' });
      return [tables.t.rows, (await pipe.query('SELECT key FROM t ORDER BY key')).map(({ key }) => key).join('')];
    };
    const first = write('1.properties', 'a=1\ntorn\nb=2\n');
    write('2.properties', 'c=3\n');
    expect(await load()).toEqual([3, 'abc']);

    appendFileSync(first, 'd=4\n');
    write('3.properties', 'e=5\n');
    expect(await load()).toEqual([2, 'abcde']);

    write('2.properties', 'f=66\n');
    expect(await load()).toEqual([1, 'abdef']);
    expect(await pipe.query('SELECT position FROM _mr_quarantine')).toEqual([{ position: '1.properties' }]);
  });

  test('has its options checked', () => {
    expect(() => defineFileReader({ name: 'r', hasLine: true } as any, async function* () {})).toThrow('"hasLines"');
    expect(() => defineFileReader({ name: 'r' }, undefined as any)).toThrow('needs a function');
  });
});

test('a dynamic source finds its resources anew for each run, and they keep state', async () => {
  const { pipe } = memoryProject();
  const names = ['a'];
  const asked = [];
  const store = defineDynamicSource({ name: 'store' }, async ({ selected }) => {
    asked.push(selected);
    return names.map((name) => ({
      name,
      options: { writeDisposition: 'replace' },
      read({ state }) {
        state.reads = Number(state.reads ?? 0) + 1;
        return [{ reads: state.reads }];
      },
    }));
  });
  await pipe.run(store);
  names.push('b', 'c');
  const { tables } = await pipe.run(store, { resources: ['a', 'b'] });
  expect(asked).toEqual([undefined, ['a', 'b']]);
  expect(Object.keys(tables)).toEqual(['a', 'b']);
  expect(await pipe.query('SELECT a.reads AS a, b.reads AS b FROM a, b')).toEqual([{ a: 2, b: 1 }]);
});
