import { defineChangeSource } from 'millrace/connector';
import { describe, expect, test } from 'vitest';
import { seededRandom } from '../convergence/random.mjs';
import { setUp, type Target } from './support.js';

const TABLE = { name: 'items', primaryKey: ['shop', 'id'], columns: { shop: { nullable: true } } } as const;

/** Applies random operations to a map of whole rows, and keeps them as a log. It shares no rule with the engine. */
function createDatabase(seed: number, table: object = TABLE, shops = [null, 'a']) {
  const random = seededRandom(seed);
  const rows = new Map<string, any>();
  const log: any[] = [];
  /** Each row that a key has had, and `undefined` where it was deleted. */
  const histories = new Map<string, any[]>();
  let serial = 0;
  const keyOf = ({ shop, id }: any) => ({ shop, id });
  const nameOf = (row: any) => JSON.stringify(keyOf(row));
  const values = () => ({
    // Some values fit no column of numbers, and go to a variant.
    size: random.chance(0.1) ? `s${++serial}` : ++serial,
    note: random.chance(0.2) ? null : `n${++serial}`,
    owner: { name: `o${++serial}` },
    boxes: Array.from({ length: random.between(0, 2) }, () => ({ code: ++serial, tags: [`t${++serial}`] })),
  });

  function change() {
    const free = { shop: random.pick(shops), id: random.between(1, 5) };
    const old = random.pick([...rows.values()]);
    const operation = random.weighted({ insert: 12, update: 4, patch: 24, delete: 4, truncate: 1 });
    if (operation === 'truncate') {
      rows.clear();
      return log.push({ operation, table: TABLE });
    }
    if (operation === 'insert' || !old) {
      const row = { ...free, ...values(), size: ++serial };
      rows.set(nameOf(row), row);
      return log.push({ operation: 'insert', table: TABLE, rows: [row] });
    }
    rows.delete(nameOf(old));
    if (operation === 'delete') return log.push({ operation, table: TABLE, rows: [keyOf(old)] });
    const key = random.chance(0.4) && !rows.has(nameOf(free)) ? free : keyOf(old);
    const given = Object.entries(values()).filter(() => operation === 'update' || random.chance(0.3));
    const row = { ...key, ...Object.fromEntries(given) };
    rows.set(nameOf(row), { ...old, ...row });
    return log.push({ operation, table: TABLE, rows: [row], previousKeys: [keyOf(old)] });
  }

  function transact(count: number) {
    const truncated = new Set<string>();
    for (let left = count; left > 0; left--) {
      const before = new Map(rows);
      change();
      log.at(-1).table = table;
      for (const name of new Set([...before.keys(), ...rows.keys()])) {
        if (before.get(name) === rows.get(name)) continue;
        // A truncation does not end a row that its commit gives again.
        if (truncated.delete(name)) histories.get(name)!.pop();
        if (log.at(-1).operation === 'truncate') truncated.add(name);
        histories.set(name, [...(histories.get(name) ?? []), rows.get(name)]);
      }
    }
    log.push({ operation: 'checkpoint', position: log.length + 1 });
  }
  return { rows, log, histories, transact };
}

const describeRow = ({ shop, id, size, note, owner, boxes }: any) =>
  JSON.stringify([shop, id, size, note, owner.name, boxes.map(({ code, tags }: any) => [code, ...tags])]);

async function readItems(pipe: any) {
  const [items, boxes, tags] = await Promise.all(
    ['items', 'items__boxes', 'items__boxes__tags'].map((table) => pipe.query(`SELECT * FROM ${table}`)),
  );
  const childrenOf = (rows: any[], parent: any, root: any) =>
    rows
      .filter((row) => row._mr_parent_id === parent._mr_id && row._mr_root_id === root._mr_id)
      .sort((a, b) => a._mr_list_idx - b._mr_list_idx);
  const rows = items.map((item: any) => ({
    ...item,
    shop: item.shop ?? null,
    size: item.size ?? item.size__v_text,
    owner: { name: item.owner__name },
    boxes: childrenOf(boxes, item, item).map((box) => ({
      ...box,
      tags: childrenOf(tags, box, item).map(({ value }) => value),
    })),
  }));
  expect([boxes.length, tags.length]).toEqual(new Array(2).fill(rows.flatMap((row: any) => row.boxes).length));
  return rows;
}

/** A change that leaves a row as it was makes no version. */
function listVersions(history: any[]) {
  const states = history.map((row) => row && describeRow(row));
  const changes = states.filter((state, index) => state !== states[index - 1]);
  const ending = (next: number) => (next === changes.length ? 'current' : changes[next] ? 'replaced' : 'deleted');
  return changes.flatMap((state, index) => (state ? `${state} ${ending(index + 1)}` : []));
}

/** Pads a fraction of a second, so that times sort as their text does. */
const sortable = (time: string) =>
  time.replace(/(:\d\d)(?:\.(\d+))?Z$/, (_, end, fraction = '') => end + fraction.padEnd(6, '0'));

export function testChanges(target: Target, seeds: number[]) {
  describe.runIf(target.merges)('a change log', () => {
    test.for(seeds)('leaves the rows of its database after each run, with seed %i', async (seed) => {
      const { pipe } = await setUp(target);
      const { rows, log, transact } = createDatabase(seed);
      const acknowledged: number[] = [];
      const source = defineChangeSource<number>({
        name: 'log',
        commitEvery: { rows: 20 },
        open: () => ({
          read: (position = 0) => log.slice(position),
          acknowledge: (position) => void acknowledged.push(position),
        }),
      });
      const first = { shop: null, id: 1, size: 0, note: 'n', owner: { name: 'o' }, boxes: [{ code: 0, tags: ['t'] }] };
      rows.set(JSON.stringify({ shop: null, id: 1 }), first);
      log.push({ operation: 'insert', table: TABLE, rows: [first] });

      for (const transactions of [[0], [3], [25, 8], [4, 4, 4]]) {
        transactions.forEach(transact);
        await pipe.run(source);
        expect((await readItems(pipe)).map(describeRow).sort()).toEqual([...rows.values()].map(describeRow).sort());
        expect(acknowledged.at(-1)).toBe(log.length);
      }
    });

    test.for(seeds.slice(0, 1))(
      'keeps each version under scd2, and the last under mark, with seed %i',
      async (seed) => {
        for (const options of [{ writeDisposition: 'scd2' }, { deletes: 'mark' }]) {
          const { pipe } = await setUp(target);
          const table = { name: 'items', primaryKey: ['shop', 'id'], ...options };
          const { rows, log, histories, transact } = createDatabase(seed, table, ['a', 'b']);
          const source = defineChangeSource<number>({ name: 'log', open: () => ({ read: (at = 0) => log.slice(at) }) });
          for (const count of [30, 60, 25]) {
            transact(count);
            await pipe.run(source);
          }
          const items = await readItems(pipe);
          const live = items.filter((item: any) => !item._mr_valid_to && !item._mr_deleted_at);
          expect(live.map(describeRow).sort()).toEqual([...rows.values()].map(describeRow).sort());
          for (const [name, history] of histories) {
            const own = items.filter(({ shop, id }: any) => JSON.stringify({ shop, id }) === name);
            if ('deletes' in options) {
              // A row that has moved to another key leaves no marked one.
              expect([[], [describeRow(history.findLast(Boolean))]]).toContainEqual(own.map(describeRow));
              continue;
            }
            own.sort((a: any, b: any) => (sortable(a._mr_valid_from) < sortable(b._mr_valid_from) ? -1 : 1));
            const ending = ({ _mr_valid_to: end }: any, next: any) =>
              end ? (end === next?._mr_valid_from ? 'replaced' : 'deleted') : 'current';
            const versions = own.map(
              (item: any, index: number) => `${describeRow(item)} ${ending(item, own[index + 1])}`,
            );
            expect(versions).toEqual(listVersions(history));
          }
        }
      },
    );
  });
}
