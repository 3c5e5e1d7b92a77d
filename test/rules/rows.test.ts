import { defineResource, defineSource } from 'millrace';
import { describe, expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, rowsIn } from '../support/tables.js';

async function load(rows: unknown[], options: object = {}, settings: object = {}) {
  const { pipe } = memoryProject(settings);
  const report = await pipe.run(rows, { table: 't', ...options });
  return { pipe, report, tables: await readTables(pipe), rows: await rowsIn(pipe, 't') };
}

describe('values', () => {
  test('bigint, Date, Uint8Array, Map, Set, class instances and toJSON are understood', async () => {
    class Boat {
      name = 'Tern';
    }
    const { rows, tables } = await load([
      {
        big: 5n,
        at: new Date(1),
        bytes: Uint8Array.of(0, 255),
        map: new Map([['a', 1]]),
        set: new Set(['x']),
        boat: new Boat(),
        url: new URL('https://example.com/'),
      },
    ]);
    expect(rows).toEqual([
      {
        big: 5,
        at: '1970-01-01T00:00:00.001Z',
        bytes: Uint8Array.of(0, 255),
        map__a: 1,
        boat__name: 'Tern',
        url: 'https://example.com/',
      },
    ]);
    expect(tables.t__set!.rows).toMatchObject([{ value: 'x' }]);
  });

  test('NaN and the infinities are doubles', async () => {
    expect((await load([{ n: NaN }, { n: -Infinity }, { n: 1 }])).rows).toEqual([
      { n: NaN },
      { n: -Infinity },
      { n: 1 },
    ]);
  });

  test('keys named __proto__ and constructor are data', async () => {
    expect((await load([JSON.parse('{"__proto__":{"a":1},"constructor":2,"toJSON":3}')])).rows).toEqual([
      { _proto__a: 1, constructor: 2, to_json: 3 },
    ]);
  });

  test('integers too long for one column are kept in another', async () => {
    const { rows } = await load([{ n: 1 }, { n: 2n ** 70n }, { n: 10n ** 40n }]);
    expect(rows.map((row) => row.n ?? row.n__v_decimal ?? row.n__v_text)).toEqual([
      1,
      String(2n ** 70n),
      String(10n ** 40n),
    ]);
  });

  test('a JSON column keeps every digit and any scalar', async () => {
    const { rows } = await load([{ doc: { id: 2n ** 64n, at: new Date(0) } }, { doc: 'text' }, { doc: [] }], {
      columns: { doc: { type: 'json' } },
    });
    expect(rows).toEqual([{ doc: { id: 2n ** 64n, at: '1970-01-01T00:00:00.000Z' } }, { doc: 'text' }, { doc: [] }]);
  });

  const cycle: any = { list: [] };
  cycle.list.push(cycle, cycle);

  test.each([
    [{ f: () => 1 }, '"f" holds a function'],
    [{ a: { s: Symbol('s') } }, '"a.s" holds a symbol'],
    [{ d: new Date(NaN) }, 'an invalid Date'],
    [{ p: Promise.resolve(1) }, 'Promise'],
    [{ text: '🌍'.slice(0, 1) }, 'half of a surrogate pair'],
    [cycle, 'a cycle'],
    [undefined, 'The row is undefined'],
  ])('bad row %#', async (row, reason) => {
    await expect(load([{ text: 'fine' }, row])).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringMatching(new RegExp(`^Resource "t": row 2: .*${reason}`)),
    });
    const { pipe, tables } = await load([{ text: 'fine' }, row], { onBadRow: 'quarantine' });
    expect(tables).toMatchObject({ t: { columns: { text: 'text' }, rows: [{ text: 'fine' }] } });
    expect(Object.keys(tables)).toEqual(['t']);
    expect(await pipe.query('SELECT position, json_valid(row) AS is_json FROM _mr_quarantine')).toEqual([
      { position: 'row 2', is_json: true },
    ]);
  });
});

describe('names', () => {
  test('spellings share a column until they meet, with a warning', async () => {
    const { rows, report } = await load([
      { homePort: 'a' },
      { home_port: 'b' },
      { home_port: 'c', homePort: 'd' },
      { home_port: 'e' },
    ]);
    expect(rows.map(Object.values)).toEqual([
      ['a', null],
      ['b', null],
      ['d', 'c'],
      [null, 'e'],
    ]);
    expect(report.warnings).toMatchObject([
      { message: expect.stringContaining('It is named "home_port_2"'), count: 1 },
    ]);
  });

  test('no key takes a name of Millrace, a variant or another table', async () => {
    const { tables } = await load([
      { _mr_id: 1, _mr: { x: 1 }, a: 1, b: [{ c: [1] }] },
      { a: 'x', b: { c: [2] } },
      { a: { v_text: 'y' } },
    ]);
    expect(Object.keys(tables.t!.columns)).toEqual(['_source_mr_id', '_source_mr__x', 'a', 'a__v_text', 'a__v_text_2']);
    expect(Object.keys(tables).sort()).toEqual(['t', 't__b', 't__b__c', 't__b__c_2']);
  });

  test('long names are shortened apart, the same way each time', async () => {
    const row = { [`${'é'.repeat(200)}a`]: 1, [`${'é'.repeat(200)}b`]: 2 };
    const names = Object.keys((await load([row])).rows[0]!);
    expect(names.map((name) => Buffer.byteLength(name) <= 255)).toEqual([true, true]);
    expect(Object.keys((await load([row])).rows[0]!)).toEqual(names);
  });

  test("naming: 'direct' keeps source names, and parts those that differ in case", async () => {
    expect((await load([{ homePort: 1, 'a b': { C: 2 } }, { HOMEPORT: 3 }], {}, { naming: 'direct' })).rows).toEqual([
      { homePort: 1, 'a b__C': 2, HOMEPORT_2: null },
      { homePort: null, 'a b__C': null, HOMEPORT_2: 3 },
    ]);
  });
});

describe('declared columns', () => {
  test('a dotted path reaches into objects and lists, and a key may hold a dot', async () => {
    const columns = {
      'ship.fee': { type: 'decimal', precision: 6, scale: 2 },
      'items.sku': { type: 'text' },
      'x.y': { type: 'double' },
      'ship.never': { type: 'date' },
    };
    const { tables } = await load([{ ship: { fee: 1.5 }, items: [{ sku: 7 }], 'x.y': 1 }], { columns });
    expect(tables.t).toMatchObject({
      columns: { ship__fee: 'decimal', x_y: 'double', ship__never: 'date' },
      rows: [{ ship__fee: '1.50' }],
    });
    expect(tables.t__items!.rows).toMatchObject([{ sku: '7' }]);
  });

  test.each([
    [{ type: 'decimal', scale: 2 }, '1.005'],
    [{ type: 'bigint' }, 1.5],
    [{ type: 'bigint' }, '007'],
    [{ type: 'double' }, 9007199254740993n],
    [{ type: 'timestamp' }, '2025-03-09T08:15:00'],
    [{ type: 'timestamp' }, 1741508100],
    [{ type: 'date' }, '2025-03-09T08:15:00'],
    [{ type: 'text' }, { a: 1 }],
  ])('%j does not bend %s to fit', async (column, value) => {
    await expect(load([{ v: value }], { columns: { v: column } })).rejects.toMatchObject({
      code: 'BAD_ROW',
      message: expect.stringContaining('does not fit its declared type'),
    });
  });

  test('nullable: false holds for each item of a list', async () => {
    await expect(
      load([{ items: [{ sku: 1 }, {}] }], { columns: { 'items.sku': { nullable: false } } }),
    ).rejects.toThrow('"items.sku" is null or missing');
  });

  test('a new declared type converts stored values where that is safe, and otherwise needs a refresh', async () => {
    const { pipe } = await load([{ n: 1, word: 'a' }]);
    await pipe.run([{ n: 'x' }], { table: 't', columns: { n: { type: 'text' } } });
    expect((await rowsIn(pipe, 't')).map(({ n }) => n)).toEqual(['1', 'x']);
    const options = { table: 't', columns: { word: { type: 'bigint' as const } } };
    await expect(pipe.run([{ word: 2 }], options)).rejects.toMatchObject({
      code: 'SCHEMA_CONFLICT',
      message: expect.stringContaining('refresh: true'),
    });
    await pipe.run([{ word: 2 }], { ...options, refresh: true });
    expect(await rowsIn(pipe, 't')).toEqual([{ n: null, word: 2 }]);
  });
});

describe('limits', () => {
  const nested = (depth: number): unknown => (depth === 0 ? 1 : { a: nested(depth - 1) });
  const keyed = (count: number, value: unknown) =>
    Object.fromEntries(Array.from({ length: count }, (_, index) => [`k${index}`, value]));

  test.each([
    ['maxNestingDepth', nested(4), nested(5), 4],
    ['maxColumns', keyed(3, 1), keyed(4, 1), 3],
    ['maxTables', keyed(2, [1]), keyed(3, [1]), 3],
    ['maxRowBytes', { a: 'x'.repeat(900) }, { a: 'x'.repeat(1100) }, 1000],
  ])('%s', async (setting, within, past, limit) => {
    expect((await load([within], {}, { [setting]: limit })).rows).toHaveLength(1);
    await expect(load([past], { onBadRow: 'quarantine' }, { [setting]: limit })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
      message: expect.stringContaining(`"${setting}"`),
    });
  });

  test('a row nested far past the default is refused, not a stack overflow', async () => {
    const deep = Array.from({ length: 50_000 }).reduce((inner) => [inner], 1);
    await expect(load([{ deep }])).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  });
});

describe('tables', () => {
  test('a function picks the table, and replace also empties those that get no row', async () => {
    const { pipe } = memoryProject();
    const run = (kinds: string[]) =>
      pipe.run(
        kinds.map((kind) => ({ kind })),
        { name: 'events', table: (row) => `${row.kind} events`, writeDisposition: 'replace' },
      );
    await run(['Push', 'Fork', 'Push']);
    expect((await run(['Fork'])).tables).toEqual({ push_events: { rows: 0 }, fork_events: { rows: 1 } });
    expect(await rowsIn(pipe, 'push_events')).toEqual([]);
  });

  test('two resources cannot replace one table', async () => {
    const replacing = (name: string, table: string) =>
      defineResource({ name, table, writeDisposition: 'replace' }, () => [{ id: 1 }]);
    await expect(
      memoryProject().pipe.run(defineSource({ name: 's' }, [replacing('a', 'Boats'), replacing('b', 'boats')])),
    ).rejects.toThrow('both replace the table "boats"');
  });

  test('a failed resource leaves the others to load, and the error has the cause and the report', async () => {
    const cause = new Error('no route to host');
    const resources = [
      defineResource({ name: 'a' }, () => Promise.reject(cause)),
      defineResource({ name: 'b' }, () => [{ id: 1 }]),
    ];
    const error = await memoryProject()
      .pipe.run(defineSource({ name: 's' }, resources))
      .catch((failure) => failure);
    expect(error).toMatchObject({
      name: 'PipelineError',
      code: 'SOURCE_FAILED',
      message: 'Resource "a": no route to host',
    });
    expect(error.cause).toBe(cause);
    expect(error.report).toMatchObject({
      resources: { a: { status: 'failed' }, b: { status: 'loaded' } },
      tables: { b: { rows: 1 } },
    });
  });
});
