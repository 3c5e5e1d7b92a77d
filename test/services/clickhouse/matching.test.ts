// ClickHouse spells and applies merge and scd2 in its own way, so random loads hold it to DuckDB's results. The user's
// profile is full of odd defaults.
import fc from 'fast-check';
import type { Pipeline } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { dataset } from './support.js';

const maybe = (...values: unknown[]) => fc.constantFrom(null, ...values);

const row = fc.record({
  id: fc.integer({ min: 1, max: 6 }),
  part: fc.constantFrom(0, -0, 0.5, NaN),
  group: fc.constantFrom('a', 'b', 'c', 'd'),
  rank: maybe(-1.5, 0, 2.5, NaN, Infinity),
  gone: maybe(null, null, null, false, true),
  note: maybe('NULL', ''),
  meta: maybe({ a: 1, b: [2] }, { b: [2], c: null, a: 1 }, { a: 2 }),
  items: fc.constantFrom(
    [],
    [{ n: 1, tags: ['x'] }],
    [
      { n: 1, tags: ['x', 'y'] },
      { n: 2, tags: [] },
    ],
    [
      { n: 2, tags: [] },
      { n: 1, tags: ['x', 'y'] },
    ],
  ),
});

/** Each root row with its children, and the load that it came and went with. */
async function contentOf(pipe: Pipeline) {
  const [roots, items, tags] = await Promise.all(
    ['t', 't__items', 't__items__tags'].map((table) => pipe.query<any>(`SELECT * FROM ${table}`)),
  );
  const ranks = (...names: string[]) =>
    [...new Set(roots!.flatMap((each) => names.map((name) => each[name] ?? '')))].map((value) =>
      value.endsWith('Z') ? Date.parse(value) : value,
    );
  const [loads, moments] = [
    ranks('_mr_load_id').sort(),
    ranks('_mr_valid_from', '_mr_valid_to').filter(Boolean).sort(),
  ];
  const below = (rows: any[], parent: any) =>
    rows.filter((each) => each._mr_parent_id === parent._mr_id).sort((a, b) => a._mr_list_idx - b._mr_list_idx);
  const rows = roots!
    .sort((a, b) => (a._mr_load_id + a._mr_id < b._mr_load_id + b._mr_id ? -1 : 1))
    .map((root) => {
      const { _mr_id, _mr_load_id, _mr_valid_from, _mr_valid_to, ...data } = root;
      const children = below(items!, root).map((item) => [item.n, below(tags!, item).map(({ value }) => value)]);
      return {
        ...data,
        children,
        load: loads.indexOf(_mr_load_id),
        valid: [_mr_valid_from, _mr_valid_to].map((moment) => moments.indexOf(Date.parse(moment))),
      };
    });
  return { rows, items: items!.length, tags: tags!.length };
}

const WAYS = [
  { primaryKey: ['id', 'part'], sort: 'desc' },
  { primaryKey: 'id', mergeKey: 'group', sort: 'asc' },
  { mergeKey: ['group', 'part'] },
  {},
] as const;

const CASES = (['merge', 'scd2'] as const)
  .flatMap((writeDisposition) => WAYS.map((way) => ({ writeDisposition, ...way })))
  .filter((each) => each.writeDisposition === 'scd2' || Object.keys(each).length > 1);

test.each(CASES.map((way, index) => [way, index] as const))(
  '%j gives the rows that DuckDB gives',
  async ({ sort, ...way }: any, index) => {
    const [ours, theirs] = [dataset({ username: 'odd' }).pipe, memoryProject().pipe];
    const columns = {
      part: { type: 'double' },
      rank: { type: 'double', dedupSort: sort },
      gone: { type: 'bool', hardDelete: true },
      meta: { type: 'json' },
    };
    const seed = index + 100 * Number(process.env.MODEL_SEED ?? 0);
    let last: any[] = [];
    for (const fresh of fc.sample(fc.array(row, { minLength: 8, maxLength: 14 }), {
      seed,
      numRuns: Number(process.env.MODEL_RUNS ?? 3),
    })) {
      // Some rows come again, twice over and with their JSON in another order.
      const again = last
        .slice(0, 5)
        .map((each) => ({ ...each, meta: each.meta && Object.fromEntries(Object.entries(each.meta).reverse()) }));
      const rows = [...fresh, ...again, ...again.slice(3)];
      last = fresh;
      for (const pipe of [ours, theirs]) await pipe.run(rows, { table: 't', columns, ...way });
      expect(await contentOf(ours)).toEqual(await contentOf(theirs));
    }
  },
);

test.each(['merge', 'scd2'] as const)('%s takes no column for a part of its own SQL', async (writeDisposition) => {
  const names = ['candidate', 'candidate.id', 'stored.id', 'hashed', 'keyed', 'listed', 'rival', 'rowid', 'item'];
  const makeRow = (id: number, rank: number) => ({
    ...Object.fromEntries(names.map((name) => [name, 'same'])),
    id,
    rank,
    items: [{ item: rank }],
  });
  for (const pipe of [dataset().open({ naming: 'direct' }), memoryProject({ naming: 'direct' }).pipe]) {
    const options = {
      table: 't',
      writeDisposition,
      primaryKey: ['id', 'rowid', 'keyed'],
      mergeKey: 'id',
      columns: { rank: { dedupSort: 'desc' } },
    } as const;
    await pipe.run([makeRow(1, 5), makeRow(2, 5), makeRow(3, 5)], options);
    await pipe.run([makeRow(1, 4), makeRow(2, 7), makeRow(2, 6)], options);
    const isCurrent = writeDisposition === 'scd2' ? '_mr_valid_to IS NULL' : 'true';
    expect(await pipe.query(`SELECT id, rank, "stored.id" FROM t WHERE ${isCurrent} ORDER BY id`)).toEqual(
      [5, 7, 5].map((rank, index) => ({ id: index + 1, rank, 'stored.id': 'same' })),
    );
  }
});
