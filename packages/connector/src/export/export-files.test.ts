import { DuckDBInstance } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import { resolveSettings } from '@millrace/core';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { exportFiles } from './index.js';

const scratchDir = mkdtempSync(join(tmpdir(), 'millrace-export-'));
const duck = await (await DuckDBInstance.create(':memory:')).connect();
const select = async (sql) => (await duck.runAndReadAll(sql)).getRowsJS();
afterAll(() => rmSync(scratchDir, { recursive: true }));

const optionsOf = ({ settings = {}, ...rest } = {} as any) => ({
  format: 'parquet',
  spillBytes: Infinity,
  signal: new AbortController().signal,
  ...rest,
  settings: { ...resolveSettings(settings), scratchDir },
});
const numbers = (from, to) => ({
  query: `SELECT i, md5(CAST(i AS VARCHAR)) || '"' || chr(10) AS note FROM range(${from}, ${to}) t(i)`,
  rowCount: to - from,
  columnCount: 2,
  rowBytes: 80,
});
const ofQuery = (query) => ({
  ...query,
  async *queries() {
    yield query;
  },
});
const readers = { parquet: 'read_parquet', jsonl: 'read_json', csv: 'read_csv' };
const idsIn = async (path, format = 'parquet') =>
  (
    await select(`SELECT CAST(i AS INTEGER) FROM ${readers[format]}(${quoteText(path)}, hive_partitioning = false)`)
  ).flat() as number[];
const upTo = (count) => Array.from({ length: count }, (_, index) => index);
const sorted = (lists) => lists.flat().sort((a, b) => a - b);
const bytesOnDisk = () =>
  readdirSync(scratchDir, { recursive: true, encoding: 'utf8' })
    .map((name) => statSync(join(scratchDir, name), { throwIfNoEntry: false }))
    .reduce((sum, stats) => sum + (stats?.isFile() ? stats.size : 0), 0);

describe('exportFiles', () => {
  it('joins small pieces into one file, in order', async () => {
    const rows = {
      ...numbers(0, 50),
      async *queries() {
        for (let from = 0; from < 50; from += 10) yield numbers(from, from + 10);
      },
    };
    expect(await exportFiles(rows, optionsOf(), ({ path }) => idsIn(path))).toEqual([upTo(50)]);
    expect(readdirSync(scratchDir)).toEqual([]);
  });

  it.each(['parquet', 'jsonl', 'csv'])('rolls %s files by size, and counts the rows of each', async (format) => {
    const files = await exportFiles(
      ofQuery(numbers(0, 30_000)),
      optionsOf({ format, settings: { fileMaxBytes: '400Ki' } }),
      async (file) => {
        const ids = await idsIn(file.path, format);
        expect([file.rowCount, file.bytes]).toEqual([ids.length, statSync(file.path).size]);
        expect(file.bytes).toBeLessThanOrEqual(400 * 1024);
        return ids;
      },
    );
    expect(files.length).toBeGreaterThan(2);
    expect(sorted(files)).toEqual(upTo(30_000));
  });

  it('ends a file of many columns before its footer outgrows the memory, however well its rows compress', async () => {
    const columns = Array.from({ length: 300 }, (_, index) => `i // 100 AS c${index}`);
    const query = `SELECT i, ${columns.join(', ')} FROM range(150_000) t(i)`;
    const files = await exportFiles(
      ofQuery({ query, rowCount: 150_000, columnCount: 301, rowBytes: 2400 }),
      optionsOf({ settings: { memoryLimit: '256Mi' } }),
      async ({ path }) => {
        const [[groups]] = await select(`SELECT num_row_groups FROM parquet_file_metadata(${quoteText(path)})`);
        return { groups: Number(groups), ids: await idsIn(path) };
      },
    );
    // One file would have 74 row groups.
    expect(Math.max(...files.map(({ groups }) => groups))).toBeLessThan(40);
    expect(sorted(files.map(({ ids }) => ids))).toEqual(upTo(150_000));
  });

  it('rolls by rows, within each partition too', async () => {
    const counts = (more) =>
      exportFiles(
        ofQuery(numbers(0, 25)),
        optionsOf({ settings: { loaderFileSize: 10 }, ...more }),
        async ({ rowCount }) => rowCount,
      );
    expect(await counts({})).toEqual([10, 10, 5]);
    expect(sorted(await counts({ partitionBy: ['i % 2'] }))).toEqual([2, 3, 10, 10]);
  });

  it('does not split by rows for a large piece of which a filter leaves few', async () => {
    const piece = { ...numbers(0, 10_000), rowCount: 1_000_000 };
    const rows = {
      ...numbers(0, 10_000),
      async *queries() {
        yield piece;
      },
    };
    const files = await exportFiles(
      rows,
      optionsOf({ spillBytes: 2 ** 20, settings: { loaderFileSize: 10_000 } }),
      ({ path }) => idsIn(path),
    );
    expect(sorted(files)).toEqual(upTo(10_000));
  });

  it('keeps awkward partition values apart, and adds no column', async () => {
    const values = [null, 'NULL', '', '../a=b', 'é'.repeat(400), 'a\0'];
    const partitionBy = [
      `[${values.map((value) => (value === null ? 'NULL' : quoteText(value))).join(', ')}][i % 6 + 1]`,
    ];
    const files = await exportFiles(
      ofQuery(numbers(0, 12)),
      optionsOf({ partitionBy, select: 'i + 100 AS i', sortBy: ['i'] }),
      async ({ path, partition }) => {
        return [
          partition[0],
          await select(`FROM read_parquet(${quoteText(path)}, hive_partitioning = false)`),
        ] as const;
      },
    );
    expect(new Map(files)).toEqual(
      new Map(values.map((value, index) => [value, [[BigInt(100 + index)], [BigInt(106 + index)]]])),
    );
  });

  it.each([{}, { format: 'csv' }, { partitionBy: ['i % 12'] }])(
    'stays within its scratch when one piece is far larger, however slow the consumer: %j',
    async (more: any) => {
      const spillBytes = 2 * 2 ** 20;
      let most = 0;
      const files = await exportFiles(
        ofQuery(numbers(0, 80_000)),
        optionsOf({ spillBytes, ...more }),
        async ({ path, index }) => {
          if (index < 2) await new Promise((resolve) => setTimeout(resolve, 300));
          most = Math.max(most, bytesOnDisk());
          return idsIn(path, more.format);
        },
      );
      expect(most).toBeLessThanOrEqual(spillBytes);
      expect(sorted(files)).toEqual(upTo(80_000));
    },
  );

  it('writes field ids', async () => {
    const options = optionsOf({ select: 'i AS "a""b", note', fieldIds: { 'a"b': 4, note: 9 } });
    const ids = await exportFiles(ofQuery(numbers(0, 5)), options, ({ path }) =>
      select(`SELECT field_id FROM parquet_schema(${quoteText(path)}) WHERE field_id > 0`),
    );
    expect(ids).toEqual([[[4n], [9n]]]);
  });

  it("fails with the consumer's error once the other calls have ended, and leaves nothing", async () => {
    let running = 0;
    const failing = exportFiles(ofQuery(numbers(0, 100_000)), optionsOf({ spillBytes: 2 ** 20 }), async ({ index }) => {
      if (index === 1) throw new Error('refused');
      running++;
      await new Promise((resolve) => setTimeout(resolve, 50));
      running--;
    });
    await expect(failing).rejects.toThrow('refused');
    expect([running, readdirSync(scratchDir)]).toEqual([0, []]);
  });

  it('fails when the query does, midway through a large piece', async () => {
    const options = optionsOf({ spillBytes: 2 ** 20, select: "if(i = 200000, error('bad cell'), i) AS i" });
    await expect(exportFiles(ofQuery(numbers(0, 300_000)), options, async () => {})).rejects.toThrow('bad cell');
  });
});
