import { duckdb, files } from 'millrace';
import { defineChangeSource, parseExactJson } from 'millrace/connector';
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { setUp } from './support.js';

const target = { destination: () => duckdb(':memory:'), merges: true };
const table = { name: 't', primaryKey: 'id' };

const insert = (...rows: object[]) => ({ operation: 'insert', table, rows });
const patch = (...rows: object[]) => ({ operation: 'patch', table, rows });
const checkpoint = (position: unknown) => ({ operation: 'checkpoint', position });
const ids = (count: number) => Array.from({ length: count }, (_, id) => ({ id }));

/** Gives the pages after the stored position's checkpoint, and records what it is told. An Error is thrown. */
function logOf(pages: any[], more: object = {}, calls: string[] = []) {
  return defineChangeSource<any>({
    name: 'log',
    open: () => ({
      *read(position) {
        calls.push(`read ${position}`);
        const start = position === undefined ? 0 : pages.findIndex((page) => page.position === position) + 1;
        for (const page of pages.slice(start)) {
          if (page instanceof Error) throw page;
          yield page;
        }
      },
      acknowledge: (position) => void calls.push(`acknowledge ${position}`),
      close: () => void calls.push('close'),
    }),
    ...more,
  });
}

describe('checkpoints', () => {
  test('are the only places where a commit falls, and the source is told after each', async () => {
    const { pipe, read } = await setUp(target);
    const calls: string[] = [];
    pipe.events$.subscribe((event) => event.type === 'committed' && calls.push('commit'));
    const pages: any[] = [insert({ id: 1 }), checkpoint(1), insert({ id: 2 }), insert({ id: 3 }), checkpoint(2)];
    pages.push(insert({ id: 4 }, { id: 5 }), new Error('cut off'));
    const source = logOf(pages, { commitEvery: { rows: 2 } }, calls);
    await expect(pipe.run(source)).rejects.toThrow('cut off');
    expect(calls.splice(0)).toEqual(['read undefined', 'commit', 'acknowledge 2', 'close']);
    expect(await read('t')).toEqual(['1', '2', '3']);

    pages.splice(-1, 1, checkpoint(3));
    await pipe.run(source);
    expect(calls.splice(0)).toEqual(['acknowledge 2', 'read 2', 'commit', 'acknowledge 3', 'close']);
    expect(await read('t')).toEqual(['1', '2', '3', '4', '5']);
    expect((await pipe.run(source)).loadIds).toEqual([]);
  });

  test('commit by time while the log is quiet, also with no rows', async () => {
    const { pipe } = await setUp(target);
    const acknowledged: number[] = [];
    let wake = () => {};
    const source = defineChangeSource<number>({
      name: 'log',
      commitEvery: { time: '20ms' },
      open: () => ({
        async *read() {
          for (const pages of [[insert({ id: 1 }), checkpoint(1)], [checkpoint(2)]] as any[]) {
            const told = new Promise<void>((resolve) => (wake = resolve));
            yield* pages;
            await told;
          }
        },
        acknowledge(position) {
          acknowledged.push(position);
          wake();
        },
      }),
    });
    expect((await pipe.run(source)).loadIds).toHaveLength(2);
    expect(acknowledged).toEqual([1, 2]);
  });

  test('are not acknowledged while their load has not committed', async () => {
    const { pipe, read } = await setUp(target);
    const calls: string[] = [];
    const pages = [insert({ id: 1, a: 1 }), checkpoint(1), patch({ id: 1, b: 2 }), checkpoint(2)];
    const source = logOf(pages, { commitEvery: { rows: 1 } }, calls);
    await pipe.extract(source);
    pages.push(patch({ id: 1, b: 3 }), checkpoint(3));
    await expect(pipe.extract(source)).rejects.toThrow('Call load() first');
    expect(calls).toEqual(['read undefined', 'close', 'read 2', 'close']);
    await pipe.run(source);
    expect(await read('t', 'id, a, b')).toEqual(['1:1:3']);
  });

  test('let a table without a key append each row once, where nothing can merge', async () => {
    const lake = { destination: (folder: string) => files({ bucketUrl: join(folder, 'lake') }), merges: false };
    const { pipe, read } = await setUp(lake);
    const event = (id: number) => ({ ...insert({ id }), table: { name: 't' } });
    const pages: any[] = [event(1), checkpoint(1), event(2), new Error('cut off')];
    await expect(pipe.run(logOf(pages, { commitEvery: { rows: 1 } }))).rejects.toThrow('cut off');
    await pipe.run(logOf(pages.with(-1, checkpoint(2))));
    expect(await read('t')).toEqual(['1', '2']);
    await expect(pipe.run(logOf([insert({ id: 3 })]))).rejects.toThrow('need a destination that can merge');
  });
});

describe('patches', () => {
  test('of a row that is missing or deleted are bad rows', async () => {
    const { pipe, read } = await setUp(target);
    const pages: any[] = [insert({ id: 1, a: 1 }, { id: 2, a: 2 }), checkpoint(1)];
    await pipe.run(logOf(pages));
    pages.push({ operation: 'delete', table, rows: [{ id: 1 }] }, patch(...ids(3).map((key) => ({ ...key, b: 5 }))));
    pages.push(checkpoint(2));
    await expect(pipe.run(logOf(pages))).rejects.toThrow(
      /the patch of "t" where "id" is \d: The table has no such row/,
    );
    expect(await read('t')).toEqual(['1', '2']);
    await pipe.run(logOf(pages, { options: { onBadRow: 'quarantine' } }));
    expect(await read('t', 'id, a, b')).toEqual(['2:2:5']);
    expect(await read('_mr_quarantine', 'row')).toEqual(['{"id":0,"a":null,"b":5}', '{"id":1,"a":null,"b":5}']);
  });

  test('keep long JSON fractions, and follow a key that widens or is spelt anew', async () => {
    const { pipe, read } = await setUp(target);
    const typed = { ...table, columns: { doc: { type: 'json' } } };
    const doc = parseExactJson('{"x":0.12345678901234567890123}');
    const pages: any[] = [{ ...insert({ id: 1, doc, lastName: 'a' }, { id: 2 }), table: typed }, checkpoint(1)];
    await pipe.run(logOf(pages));
    pages.push({ operation: 'delete', table: typed, rows: [{ id: 2 }] });
    pages.push({ ...patch({ id: 1.5, last_name: null }), table: typed, previousKeys: [{ id: '1' }] }, checkpoint(2));
    await pipe.run(logOf(pages));
    expect(await read('t', 'id, CAST(doc AS VARCHAR), last_name')).toEqual([
      '1.5:{"x":0.12345678901234567890123}:null',
    ]);
  });

  test('apply to a table that was declared before it had rows', async () => {
    const { pipe, read } = await setUp(target);
    const declared = { ...table, columns: { b: { type: 'bigint' } } };
    const changes = [insert({ id: 1, a: 1 }), patch({ id: 1, b: 2 })].map((page) => ({ ...page, table: declared }));
    const pages = [{ operation: 'truncate', table: declared }, checkpoint(1), ...changes, checkpoint(2)];
    await pipe.run(logOf(pages, { commitEvery: { rows: 1 } }));
    expect(await read('t', 'id, a, b')).toEqual(['1:1:2']);
  });

  test('apply to many rows, in several batches, and count each row once', async () => {
    const { pipe } = await setUp(target, { memoryLimit: '256Mi' });
    const rows = ids(30_000).map(({ id }) => ({ id, body: `${id}`.padEnd(200), tags: [id, id] }));
    const pages: any[] = [insert(...rows.slice(0, 20_000)), checkpoint(1)];
    await pipe.run(logOf(pages));
    pages.push(insert(...rows.slice(20_000)), patch(...ids(30_000).map(({ id }) => ({ id, n: id }))), checkpoint(2));
    expect((await pipe.run(logOf(pages))).tables.t).toEqual({ rows: 30_000 });
    const sql = `SELECT count(*) AS n FROM t JOIN t__tags c ON c._mr_parent_id = t._mr_id
      WHERE n = id AND value = id AND trim(body) = CAST(id AS VARCHAR)`;
    expect(await pipe.query(sql)).toEqual([{ n: 60_000 }]);
  });

  test('stay within a storageLimit by committing early, or name it if no checkpoint comes', async () => {
    const { pipe, read } = await setUp(target, { storageLimit: '16Mi' });
    const work = (id: number) => [insert({ id, body: randomBytes(400_000) }), patch({ id, n: 1 })];
    const whole = [...ids(50).flatMap(({ id }) => work(id)), checkpoint(1)];
    await expect(pipe.run(logOf(whole))).rejects.toThrow(/Applying the patches to "t".*Raise "storageLimit"/);
    await pipe.run(logOf(ids(50).flatMap(({ id }) => [...work(id), checkpoint(id)])));
    expect(await read('t', 'count(*)', 'n = 1 AND octet_length(body) = 400000')).toEqual(['50']);
  });
});

describe('over time', () => {
  test("a truncation leaves the rows of a table's other writers", async () => {
    const { pipe, read } = await setUp(target);
    const pages: any[] = [insert({ id: 1 }), checkpoint(1)];
    await pipe.run([logOf(pages), logOf([insert({ id: 2 }), checkpoint(1)], { name: 'other' })]);
    pages.push(insert({ id: 3 }), { operation: 'truncate', table }, insert({ id: 4 }), checkpoint(2));
    await pipe.run(logOf(pages));
    expect(await read('t')).toEqual(['2', '4']);
  });

  test('a refresh reads from the beginning into empty tables, also over several commits', async () => {
    const { pipe, read } = await setUp(target);
    await pipe.run(logOf([insert({ id: 9 }), { ...insert({ id: 9 }), table: { name: 'u' } }, checkpoint(1)]));
    const pages = [insert({ id: 1, a: 1 }), checkpoint(1), patch({ id: 1, b: 2 }), checkpoint(2)];
    await pipe.run(logOf(pages, { commitEvery: { rows: 1 } }), { refresh: true });
    expect([await read('t', 'id, a, b'), await read('u')]).toEqual([['1:1:2'], []]);
  });

  test('a table may be redefined at a checkpoint, but gets another key only once it is empty', async () => {
    const { pipe, read } = await setUp(target);
    const wider = { ...table, columns: { code: { type: 'text' } } };
    const pages: any[] = [insert({ id: 1 }), checkpoint(1), { ...insert({ id: 2 }), table: wider }, checkpoint(2)];
    await pipe.run(logOf(pages));
    const rekeyed = { ...insert({ id: 1, code: 'a' }), table: { name: 't', primaryKey: 'code' } };
    await expect(pipe.run(logOf([...pages, rekeyed, checkpoint(3)]))).rejects.toThrow('was ["id"] and is now ["code"]');
    await pipe.run(logOf([...pages, { operation: 'truncate', table: rekeyed.table }, rekeyed, checkpoint(3)]));
    expect(await read('t', 'id, code')).toEqual(['1:a']);
  });

  test('a table that has lost its rows stops the run', async () => {
    const { pipe, open } = await setUp(target);
    const source = logOf([insert({ id: 1 }), { ...insert({ id: 1 }), table: { name: 'u' } }, checkpoint(1)]);
    await pipe.run(source);
    await open({ name: 'other' }).run([{ id: 5 }], { table: 'u', writeDisposition: 'replace' });
    await expect(pipe.run(source)).rejects.toThrow(/"u" was dropped or emptied.*refresh: true/);
  });
});

test.for([
  [[insert({ id: 1 })], 'ended with changes after its last checkpoint'],
  [[{ id: 1 }], 'Each page needs an "operation"'],
  [[checkpoint(undefined)], '"position" is required'],
  [[insert({ id: 1 }), checkpoint(new Date())], 'holds a Date'],
  [[{ ...patch({ id: 1 }), table: { name: 't' } }], 'has no "primaryKey"'],
  [[{ ...patch({ id: 1 }), previousKeys: [] }], 'one entry in "previousKeys" for each row'],
  [[{ operation: 'delete', table, rows: [{}] }], '"id" is null or missing'],
  [[insert({ id: 1 }), { ...insert({ id: 1 }), table: { name: 't' } }], 'two definitions within one commit'],
] as const)('a wrong log loads nothing, and says why: %#', async ([pages, message]) => {
  const { pipe, read } = await setUp(target);
  await expect(pipe.run(logOf([...pages]))).rejects.toThrow(message);
  await expect(read('t')).rejects.toThrow('does not exist');
});
