import { DuckDBInstance } from '@duckdb/node-api';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, describe, expect, test } from 'vitest';
import { connectInUtc, queryRows } from '../index.js';
import { encodeFooter, FOOTER, MAGIC } from './format.js';
import { cutIntoExcerpts, readFooter, type Excerpt } from './index.js';
import { EncodedValue } from './thrift.js';

const folder = mkdtempSync(join(tmpdir(), 'millrace-test-'));
const connection = await connectInUtc(await DuckDBInstance.create());
afterAll(() => {
  connection.closeSync();
  rmSync(folder, { recursive: true });
});

class Unreadable extends Error {}
const OPTIONS = { tailBytes: 100, unreadable: (reason: string) => new Unreadable(reason) };

/** A file in memory that counts the bytes that are fetched of it. */
function inMemory(content: Buffer) {
  const file = {
    size: content.length,
    fetched: 0,
    open: ({ start, end }: { start: number; end: number }) => {
      file.fetched += end - start;
      return [content.subarray(start, end)];
    },
  };
  return file;
}

async function writeRows(name: string, select: string, rowCount: number, options = '') {
  const path = join(folder, name);
  await connection.run(
    `COPY (SELECT ${select} FROM range(${rowCount}) AS rows (i)) TO '${path}' (FORMAT parquet, ROW_GROUP_SIZE 2048${options})`,
  );
  return { path, content: readFileSync(path) };
}

async function save(excerpt: Excerpt, file: ReturnType<typeof inMemory>) {
  const path = join(folder, `excerpt-${crypto.randomUUID()}`);
  const bytes = await buffer(excerpt.content(file.open));
  expect(bytes.length).toBeLessThanOrEqual(excerpt.maxFileBytes);
  await writeFile(path, bytes);
  return path;
}

const WIDE = `i AS id, repeat(md5(i::VARCHAR), 2) || md5((-i)::VARCHAR) AS noise,
  {a: i % 3, b: [i, NULL]} AS nest, 'k' || i % 2 AS kind`;

describe('excerpts', () => {
  test('have the wanted columns under new names, and little else is fetched', async () => {
    const { path, content } = await writeRows('renamed', WIDE, 20_000);
    const file = inMemory(content);
    const footer = await readFooter(file, OPTIONS);
    const [id, , nest, kind] = footer.columns;
    const columns = [
      { name: 'x', column: kind! },
      { name: 'y', column: nest! },
      { name: 'z', column: id! },
    ];
    const excerpts = [...cutIntoExcerpts(footer, { columns, maxBytes: 70_000, maxGapBytes: 1024 })];
    const rows = [];
    for (const excerpt of excerpts) {
      const from = `read_parquet('${await save(excerpt, file)}')`;
      rows.push(
        ...(await queryRows(connection, `SELECT *, ${excerpt.firstRow} + file_row_number AS place FROM ${from}`)),
      );
    }
    const expected = await queryRows(connection, `SELECT kind x, nest y, id z, id place FROM read_parquet('${path}')`);
    expect(excerpts.length).toBeGreaterThan(2);
    expect(JSON.stringify(rows)).toBe(JSON.stringify(expected));
    expect(file.fetched).toBeLessThan(file.size / 2);
  });

  test("can keep the schema and the file's own metadata, without the pages of some columns", async () => {
    const { path, content } = await writeRows('kept', WIDE, 5000, ", KV_METADATA {origin: 'here'}");
    const file = inMemory(content);
    const footer = await readFooter(file, OPTIONS);
    const columns = footer.columns.map((column) => ({ column, isSchemaOnly: column.name === 'noise' }));
    const [excerpt, ...others] = cutIntoExcerpts(footer, { columns, maxBytes: Infinity, maxGapBytes: 1024 });
    const saved = await save(excerpt!, file);
    expect(others).toEqual([]);
    expect(file.fetched).toBeLessThan(file.size / 2);
    for (const sql of [
      "SELECT * EXCLUDE (noise) FROM read_parquet('PATH')",
      "SELECT * EXCLUDE (file_name) FROM parquet_schema('PATH')",
      "SELECT key, value FROM parquet_kv_metadata('PATH')",
    ]) {
      const expected = await queryRows(connection, sql.replace('PATH', path));
      expect(expected).not.toEqual([]);
      expect(await queryRows(connection, sql.replace('PATH', saved))).toEqual(expected);
    }
  });

  test.each([0, 10])('of a small file with %i rows take no request after the footer', async (rowCount) => {
    const file = inMemory((await writeRows(`small-${rowCount}`, 'i AS id', rowCount)).content);
    const footer = await readFooter(file, { ...OPTIONS, tailBytes: 2 ** 20 });
    const columns = footer.columns.map((column) => ({ column }));
    const [excerpt] = cutIntoExcerpts(footer, { columns, maxBytes: 1, maxGapBytes: 0 });
    const sql = `SELECT count(id) AS ids FROM read_parquet('${await save(excerpt!, file)}')`;
    expect(await queryRows(connection, sql)).toEqual([{ ids: rowCount }]);
    expect(file.fetched).toBe(file.size);
  });
});

describe('a damaged footer', async () => {
  const { content } = await writeRows('sound', 'i AS id, {a: [i]} AS nest', 10);
  const sound = await readFooter(inMemory(content), OPTIONS);
  const pages = content.subarray(0, sound.range.start);
  const withFields = (fields: object, before = pages) =>
    Buffer.concat([before, ...encodeFooter({ ...sound.fields, ...fields })]);
  const emptyStructs = new EncodedValue(9, Buffer.concat([Buffer.from('fcc0843d', 'hex'), Buffer.alloc(1_000_000)]));

  async function readAll(bytes: Buffer) {
    const file = inMemory(bytes);
    const footer = await readFooter(file, OPTIONS);
    for (const group of footer.rowGroups) for (const chunk of footer.readChunks(group)) footer.readStatistics(chunk);
    const columns = footer.columns.map((column) => ({ column, name: 'renamed' }));
    for (const excerpt of cutIntoExcerpts(footer, { columns, maxBytes: Infinity, maxGapBytes: 0 }))
      await buffer(excerpt.content(file.open));
  }

  test.each([
    ['does not end as a Parquet file does', content.subarray(0, -1)],
    ['longer than the file', Buffer.concat([pages, Buffer.from('ffffff7f', 'hex'), MAGIC])],
    ['a column lies outside the file', withFields({}, MAGIC)],
    ['the schema is cut short', withFields({ [FOOTER.schema]: [{ 4: 'root' }, { 4: 'group', 5: 2 ** 30 }] })],
    ['does not match the schema', withFields({ [FOOTER.schema]: [{ 4: 'root' }, { 1: 2, 4: 'id' }] })],
    ['a column has no name', withFields({ [FOOTER.schema]: emptyStructs })],
    ['a required field is missing', withFields({ [FOOTER.rowGroups]: emptyStructs })],
    ['a count is negative', withFields({ [FOOTER.rowGroups]: [{ 3: -1n }] })],
  ])('is refused: %s', async (reason, bytes) => {
    await expect(readAll(bytes)).rejects.toThrow(reason);
  });

  test('is read or refused as unreadable, whichever byte is changed', async () => {
    const failures: unknown[] = [];
    for (let offset = sound.range.start; offset < content.length; offset++) {
      for (const byte of [0x00, 0x19, 0xff]) {
        const damaged = Buffer.from(content).fill(byte, offset, offset + 1);
        await readAll(damaged).catch((error) => failures.push(error));
      }
    }
    expect(failures.length).toBeGreaterThan(100);
    expect(failures.filter((error) => !(error instanceof Unreadable))).toEqual([]);
  });

  test('is not fetched if its length is refused', async () => {
    const file = inMemory(content);
    const checkLength = (length: number) => {
      throw new Error(`${length} bytes`);
    };
    await expect(readFooter(file, { ...OPTIONS, checkLength })).rejects.toThrow(
      `${sound.range.end - sound.range.start} bytes`,
    );
    expect(file.fetched).toBe(OPTIONS.tailBytes);
  });
});
