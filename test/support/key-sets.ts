// The parts of the destination contract that are tested with hand-built loads.
import type { Destination } from 'millrace';
import { describe, expect, test } from 'vitest';
import { keys, openDataset, type Columns, type Keys } from './hand-built-loads.js';

export interface Target {
  readonly destination: Destination;
  /** Drops a table behind Millrace's back. */
  readonly dropTable: (dataset: string, table: string) => unknown;
}

type OpenTarget = () => Target | Promise<Target>;

const PLAIN: Columns = { id: 'bigint', v: 'text', rank: 'bigint' };
const columns: Columns = { ...PLAIN, _mr_parent_key: 'text', _mr_writer: 'bigint' };
const dedupSort = { column: 'rank', order: 'desc' } as const;
const ALL = 'SELECT v FROM t';
const CURRENT = 'SELECT v FROM t WHERE _mr_valid_to IS NULL';
const TAGS = 'SELECT tag FROM t__tags';

/** For each type: the values that keep a row, and some that delete it. */
const MARKERS: readonly (readonly [type: Columns[string], keep: string[], remove: string[]])[] = [
  ['bool', ['false'], ['true']],
  ['bigint', ['0'], ['1', '-1']],
  ['double', ['0', '-0.0'], ['0.5', 'NaN']],
  ['decimal', ['0.00'], ['0.01']],
  ['text', ['', '0', 'false', 'FALSE', 'f', 'F', 'No', 'n'], ['true', '1', 'yes', 'null', '2025-01-01']],
  ['json', ['false', '0', '0.0', 'null', '""', '"0"', '"False"', '"N"'], ['true', '1', '0.01', '"yes"', '{}', '[0]']],
  ['timestamp', ['1970-01-01 00:00:00+00'], ['1970-01-01 00:00:00.000001+00', '1969-12-31 00:00:00+00']],
  ['datetime', ['1970-01-01 00:00:00'], ['1970-01-01 01:00:00']],
  ['date', ['1970-01-01'], ['1970-01-02', '1969-12-31']],
  ['time', [], ['00:00:00']],
  ['binary', [], ['', 'false']],
];

export function testKeySets(openTarget: OpenTarget): void {
  const open = async (): ReturnType<typeof openDataset> => openDataset((await openTarget()).destination);

  test('it declares that it matches key sets', async () => {
    expect((await openTarget()).destination.abilities.matchesKeySets).toBe(true);
  });

  describe('deletions under merge', () => {
    test('stored rows go with their children, without other keys or incoming rows', async () => {
      const { commit, values } = await open();
      await commit({ columns, rows: ['a', 'b', 'c'].map((v, id) => ({ id, v, tags: [v] })) });
      await commit({
        columns,
        deletions: [
          {
            key: ['id'],
            pieces: [
              [{ id: 0 }, { id: 0 }],
              [{ id: 2 }, { id: 9 }],
            ],
          },
        ],
      });
      expect([await values(ALL), await values(TAGS)]).toEqual([['b'], ['b']]);
    });

    test.each([false, true])('only a higher id removes an incoming row, with truncate %s', async (truncate) => {
      const { commit, values } = await open();
      if (truncate) await commit({ columns, rows: [{ id: 7, v: 'old' }] });
      const rows = ['before', 'same', 'after'].map((v, index) => ({ id: 1, v, position: 255 + index, tags: [v] }));
      const deletions = [keys(['id'], { id: 1, position: 256 }, { id: 1, position: 3 }, { id: 2, position: 256 })];
      await commit({ columns, rows, deletions, truncate });
      expect([await values(ALL), await values(TAGS)]).toEqual([
        ['after', 'same'],
        ['after', 'same'],
      ]);
    });

    test('a row that is left out wins nothing, replaces nothing and deletes nothing', async () => {
      const { commit, values } = await open();
      const rules = {
        columns: { ...columns, day: 'text', gone: 'bool' },
        primaryKey: ['id'],
        mergeKey: ['day'],
        hardDelete: ['gone'],
        dedupSort,
      } as const;
      await commit({
        ...rules,
        rows: [
          { id: 1, v: 'by id', day: 'a' },
          { id: 2, v: 'by day', day: 'b' },
          { id: 3, v: 'marked', day: 'c' },
        ],
      });
      const rows = [
        { id: 4, v: 'runner-up', rank: 1, day: 'd' },
        { id: 4, v: 'best', rank: 2, day: 'd', _mr_parent_key: 'p' },
        { id: 1, v: 'new', day: 'b', _mr_parent_key: 'p' },
        { id: 3, gone: true, day: 'c', _mr_parent_key: 'p' },
      ];
      await commit({ ...rules, rows, deletions: [keys(['_mr_parent_key'], { _mr_parent_key: 'p', position: 9 })] });
      expect(await values(ALL)).toEqual(['by day', 'by id', 'marked', 'runner-up']);
    });

    test('a deleted stored row outranks no incoming row', async () => {
      const { commit, values } = await open();
      const rules = { columns, primaryKey: ['id'], dedupSort };
      await commit({
        ...rules,
        rows: [
          { id: 1, v: 'old 1', rank: 9, _mr_parent_key: 'p' },
          { id: 2, v: 'old 2', rank: 9 },
        ],
      });
      const rows = [1, 2].map((id) => ({ id, v: `new ${id}`, rank: 1, _mr_parent_key: 'p' }));
      await commit({ ...rules, rows, deletions: [keys(['_mr_parent_key'], { _mr_parent_key: 'p' })] });
      expect(await values(ALL)).toEqual(['new 1', 'old 2']);
    });

    test('the nulls of a new key column match only if it is nullable', async () => {
      const { commit, values } = await open();
      await commit({ columns: PLAIN, rows: [{ v: 'old', tags: ['old'] }] });
      const deletions = [
        keys(['_mr_parent_key'], { _mr_parent_key: null, position: 5 }, { _mr_parent_key: '', position: 5 }),
      ];
      await commit({ columns: { ...PLAIN, _mr_parent_key: 'text' }, rows: [{ v: 'new' }], deletions });
      expect(await values(ALL)).toEqual(['new', 'old']);
      const rows = [{ v: 'zero', _mr_writer: 0 }, { v: 'null' }];
      await commit({ columns, rows, nullableKeys: ['_mr_writer'], deletions: [keys(['_mr_writer'], { position: 5 })] });
      expect([await values(ALL), await values(TAGS)]).toEqual([['zero'], []]);
    });

    test('several deletions with different keys, among them the load id', async () => {
      const { commit, values } = await open();
      const rows = (load: string) => [null, 0, 1].map((writer) => ({ v: `${load} ${writer}`, _mr_writer: writer }));
      const first = await commit({ columns, rows: rows('a') });
      const second = await commit({ columns, rows: rows('b') });
      await commit({ columns, rows: rows('c') });
      const deletions = [
        keys(['_mr_load_id'], { _mr_load_id: first, position: 9 }),
        keys(['_mr_load_id', '_mr_writer'], { _mr_load_id: second, _mr_writer: null, position: 9 }),
        keys(['_mr_writer'], { _mr_writer: 1, position: 0 }),
      ];
      await commit({ columns, rows: rows('d'), deletions, nullableKeys: ['_mr_writer'] });
      expect(await values(ALL)).toEqual(['b 0', 'c 0', 'c null', 'd 0', 'd 1', 'd null']);
    });

    test('large key sets with nullable and repeated keys', async () => {
      const { commit, values } = await open();
      const rowCount = 200_000;
      const query = `SELECT range AS "position", nullif(range, 0) AS id, 'v' AS v, 1 AS rank, 'p' AS _mr_parent_key, NULL AS _mr_writer FROM range(${rowCount})`;
      const rules = {
        columns,
        rows: { query, rowCount },
        primaryKey: ['id'],
        dedupSort,
        nullableKeys: ['id', '_mr_writer'],
      };
      await commit(rules);
      const deletions: Keys[] = [
        { key: ['_mr_writer'], pieces: [{ query: `${query} WHERE range <= 1000`, rowCount: 1001 }] },
        {
          key: ['id'],
          pieces: [{ query: `SELECT ${rowCount} AS "position", range * 2 AS id FROM range(${rowCount})`, rowCount }],
        },
      ];
      await commit({ ...rules, deletions });
      expect(await values('SELECT count(*) FROM t')).toEqual([(rowCount - 1000) / 2]);
    });
  });

  describe('loads of several row groups', () => {
    const rowCount = 150_000;
    const ids = { id: 'bigint' } as const;
    const piece = (first: number, where: string = 'true'): Keys['pieces'][number] => ({
      query: `SELECT ${first} + range AS "position", range AS id FROM range(${rowCount}) WHERE ${where}`,
      rowCount,
    });

    test('every repeated key is skipped', async () => {
      const { commit, values } = await open();
      await commit({ columns: ids, primaryKey: ['id'], rows: piece(0), morePieces: [piece(rowCount)] });
      expect(await values('SELECT count(*) FROM t WHERE id >= 0')).toEqual([rowCount]);
    });

    test.each(['append', 'merge'] as const)('%s keeps the rows that follow an empty piece', async (disposition) => {
      const { commit, values } = await open();
      const empty = piece(0, 'range % 2 = 5');
      await commit({
        columns: ids,
        disposition,
        mergeKey: ['id'],
        rows: empty,
        morePieces: [piece(0), empty, piece(rowCount)],
      });
      expect(await values('SELECT count(*) FROM t WHERE id % 2 = 0')).toEqual([rowCount]);
    });
  });

  describe('nullable keys', () => {
    test('null matches null in a nullable part of a primary key, and in no other', async () => {
      const { commit, values } = await open();
      const rules = { columns, primaryKey: ['id', '_mr_writer'], nullableKeys: ['_mr_writer'], dedupSort };
      await commit({
        ...rules,
        rows: [
          { id: 1, v: 'replaced', rank: 1 },
          { id: 2, v: 'winner', rank: 9 },
        ],
      });
      await commit({ ...rules, rows: [{ id: 1, v: 'zero', _mr_writer: 0 }, { v: 'no id 1' }, { v: 'no id 2' }] });
      await commit({
        ...rules,
        rows: [
          { id: 1, v: 'best', rank: 3 },
          { id: 1, v: 'repeat', rank: 2 },
          { id: 2, v: 'beaten', rank: 1 },
          { v: 'no id 3' },
        ],
      });
      expect(await values(ALL)).toEqual(['best', 'no id 1', 'no id 2', 'no id 3', 'winner', 'zero']);
    });

    test.each(MARKERS)('a null %s differs from every value', async (type, keep, remove) => {
      const { commit, values } = await open();
      const rules = { columns: { v: 'text', k: type }, mergeKey: ['k'], nullableKeys: ['k'] } as const;
      const [k] = [...keep, ...remove];
      await commit({ ...rules, rows: [{ v: 'old null' }, { v: 'value', k }] });
      await commit({ ...rules, rows: [{ v: 'new null' }] });
      expect(await values(ALL)).toEqual(['new null', 'value']);
      await commit({ ...rules, deletions: [keys(['k'], { k })] });
      expect(await values(ALL)).toEqual(['new null']);
    });

    test('null is found in a table that is partitioned by buckets of the key', async () => {
      const { commit, values } = await open();
      const partitionBy = [{ column: 'id', transform: 'bucket', buckets: 4 }] as const;
      const rules = { columns, partitionBy, nullableKeys: ['id'] };
      await commit({ ...rules, rows: [{ v: 'null' }, { id: 1, v: 'one' }, { id: 2, v: 'two' }] });
      await commit({ ...rules, deletions: [keys(['id'], { id: null }, { id: 2 })] });
      expect(await values(ALL)).toEqual(['one']);
    });
  });

  describe('scd2', () => {
    const family = ['a', 'b', 'c', 'd'].map((v, id) => ({ id, v, _mr_parent_key: v, tags: [v] }));
    const parents = (...names: string[]): Keys =>
      keys(['_mr_parent_key'], ...names.map((name) => ({ _mr_parent_key: name })));

    test('with a merge key, deleted keys retire unless their content comes again', async () => {
      const { commit, values } = await open();
      const rules = { columns, disposition: 'scd2', mergeKey: ['id'] } as const;
      const first = await commit({ ...rules, rows: family });
      await commit({ ...rules, deletions: [parents('b')] });
      expect(await values(CURRENT)).toEqual(['a', 'c', 'd']);
      const rows = family.slice(2).map((row) => ({ ...row, position: row.id }));
      const deletions = [keys(['_mr_load_id'], { _mr_load_id: first }), keys(['id'], { id: 3, position: 4 })];
      await commit({ ...rules, rows, deletions });
      expect([await values(CURRENT), await values(ALL), await values(TAGS)]).toEqual([
        ['c'],
        ['a', 'b', 'c', 'd'],
        ['a', 'b', 'c', 'd'],
      ]);
    });

    test('a spared version stays, unless an incoming row or a deletion has its key', async () => {
      const { commit, values } = await open();
      const rules = { columns, disposition: 'scd2' } as const;
      await commit({ ...rules, rows: [...family, { id: 4, v: 'no parent' }], spared: parents('a') });
      const rows = [
        { id: 8, v: 'left out', _mr_parent_key: 'a' },
        { id: 9, v: 'new', _mr_parent_key: 'b' },
      ];
      const deletions = [keys(['id'], { id: 2 }, { id: 8, position: 5 })];
      await commit({ ...rules, rows, deletions, spared: parents('a', 'a', 'b', 'c') });
      expect(await values(CURRENT)).toEqual(['a', 'new']);
    });

    test('a spared version retires when its primary key comes with another spared key', async () => {
      const { commit, values } = await open();
      const rules = { columns, disposition: 'scd2', primaryKey: ['id'] } as const;
      await commit({ ...rules, rows: family });
      await commit({ ...rules, rows: [{ id: 0, v: 'moved', _mr_parent_key: 'z' }], spared: parents('a', 'b') });
      expect(await values(CURRENT)).toEqual(['b', 'moved']);
    });

    test('nullable keys are merged and spared', async () => {
      const { commit, values } = await open();
      const rules = { columns, disposition: 'scd2', nullableKeys: ['_mr_writer'] } as const;
      await commit({ ...rules, rows: [{ v: 'old' }, { v: 'same' }, { v: 'zero', _mr_writer: 0 }] });
      await commit({ ...rules, mergeKey: ['_mr_writer'], rows: [{ v: 'same' }] });
      expect(await values(CURRENT)).toEqual(['same', 'zero']);
      await commit({ ...rules, spared: keys(['_mr_writer'], { _mr_writer: null }) });
      expect([await values(CURRENT), await values(ALL)]).toEqual([['same'], ['old', 'same', 'zero']]);
    });
  });

  test.each(MARKERS)('the false forms of a %s hardDelete column keep their rows', async (type, keep, remove) => {
    const { commit, values } = await open();
    const rows = [null, ...keep, ...remove].map((gone, id) => ({ id, gone, v: `is ${gone}` }));
    await commit({ columns: { ...PLAIN, gone: type }, primaryKey: ['id'], hardDelete: ['gone'], rows });
    expect(new Set(await values(ALL))).toEqual(new Set([null, ...keep].map((gone) => `is ${gone}`)));
  });
}

/** These hold for a destination that cannot merge, too. */
export function testCatalog(openTarget: OpenTarget): void {
  const schemaMembers = { writers: [{ pipeline: 'test', number: 1 }] };
  const append = { columns, disposition: 'append', schemaMembers } as const;

  test("a schema comes back whole, and Millrace's further columns are stored", async () => {
    const { client, commit, values } = await openDataset((await openTarget()).destination);
    await commit({ ...append, schemaMembers: {}, rows: [{ _mr_writer: 1, _mr_parent_key: 'p' }] });
    await commit(append);
    expect(await client.readSchemas()).toMatchObject([schemaMembers]);
    expect(await values("SELECT _mr_writer FROM t WHERE _mr_parent_key = 'p'")).toEqual([1]);
  });

  test('describe gives the named tables that exist, and a dropped root table can be loaded anew', async () => {
    const { destination, dropTable } = await openTarget();
    const { name, client, commit, values } = await openDataset(destination);
    expect(await client.describe(['t'])).toEqual([]);
    await commit({ ...append, rows: [{ v: 'old', tags: ['old'] }] });
    const root = (await client.describe()).filter((table) => table.name === 't');
    expect(root).toHaveLength(1);
    expect(await client.describe(['t'])).toEqual(root);
    expect(await client.describe(['t', "it's missing"])).toEqual(root);
    expect(await client.describe([])).toEqual([]);

    const dispositions = destination.abilities.dispositions.filter((each) => each !== 'replace');
    for (const disposition of dispositions) {
      await dropTable(name, 't');
      expect((await client.describe(['t', 't__tags'])).map((table) => table.name)).toEqual(['t__tags']);
      await commit({
        ...append,
        disposition,
        primaryKey: ['id'],
        truncate: true,
        rows: [{ id: 1, v: disposition, tags: [disposition] }],
      });
      expect([await values(ALL), await values(TAGS)]).toEqual([[disposition], [disposition]]);
    }
  });
}
