import { expect, it } from 'vitest';
import { scanPages } from './scan-pages.js';
import { collect, contextOf } from './test-support.js';

const scanOf = (rowCount) => ({
  files: [],
  sources: [],
  rowCount,
  fields: [
    { key: 'Price', type: { type: 'decimal', precision: 10, scale: 2 } },
    {
      key: '__proto__',
      type: { type: 'list', item: { type: 'struct', fields: [{ key: 'Id', type: { type: 'bigint' } }] } },
    },
    { key: 'blank', type: { type: 'empty' } },
  ],
  sql: `SELECT i % 10 AS c0, [{other: i}] AS c1, NULL::VARCHAR AS c2, i AS n FROM range(${rowCount}) t(i)`,
  locate: (n) => `row ${n}`,
});

it('gives the engine one page, whose rows can be read again', async () => {
  const scan = scanOf(3);
  const [page, ...more] = await collect(scanPages(scan, { chunkSize: 1, arrow: true }, contextOf({ direct: true })));
  expect([page, more]).toMatchObject([{ kind: 'scan', sql: scan.sql, rowCount: 3 }, []]);
  for (const _reading of [1, 2])
    expect((await collect(page.rows())).flatMap(({ rows }) => rows.map((row) => row.Price))).toEqual([
      '0.00',
      '1.00',
      '2.00',
    ]);
});

it("gives user code pages of chunkSize rows, in the fields' keys and types", async () => {
  const scan = scanOf(7000);
  const pages = await collect(scanPages(scan, { chunkSize: 3000 }, contextOf()));
  expect(pages.map((page) => page.rows.length)).toEqual([3000, 3000, 1000]);
  expect(JSON.stringify(pages[1].rows[1501])).toBe('{"Price":"1.00","__proto__":[{"Id":4501}],"blank":null}');
  expect([pages[1].locate(1501), pages[1].fields]).toEqual(['row 4501', scan.fields]);
});

it('gives Arrow batches of chunkSize rows', async () => {
  const batches = (await collect(scanPages(scanOf(7000), { arrow: true }, contextOf()))).map(({ batch }) => batch);
  expect(batches.map(({ numRows }) => numRows)).toEqual([5000, 2000]);
  expect(batches[1].schema.fields.map(String)).toEqual([
    'Price: Decimal[10e+2]',
    '__proto__: List<Struct<{Id:Int64}>>',
    'blank: Null',
  ]);
  expect(batches[1].getChildAt(1).get(3).get(0).Id).toBe(5003n);
});

it('reads no further than it is pulled, and stops on an abort', async () => {
  const controller = new AbortController();
  const endless = () =>
    scanPages(scanOf(10 ** 12), { chunkSize: 10 }, contextOf({ signal: controller.signal }))[Symbol.asyncIterator]();
  const left = endless();
  expect((await left.next()).value.rows).toHaveLength(10);
  expect(await left.return()).toMatchObject({ done: true });
  const aborted = endless();
  await aborted.next();
  controller.abort(new Error('enough'));
  await expect(aborted.next()).rejects.toThrow('enough');
});
