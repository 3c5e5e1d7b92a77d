import fc from 'fast-check';
import { duckdb, pipeline, type Pipeline } from 'millrace';
import { rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { failingCommits } from '../faults/support.js';
import { tempFolder } from '../support/project.js';
import { quickOrFull } from '../support/sweeps.js';
import { Model, textOf, type Row, type Rules, type Version } from './model.js';

const RUNS = Number(process.env.MODEL_RUNS ?? quickOrFull(1, 6));
const SEED = Number(process.env.MODEL_SEED ?? 3);

const WAYS: Record<string, Rules> = {
  'append with a cursor': { disposition: 'append', hasCursor: true },
  replace: { disposition: 'replace' },
  'merge on a primary key, with a cursor and hardDelete': {
    disposition: 'merge',
    primaryKey: true,
    hasCursor: true,
    hardDelete: true,
  },
  'merge on a merge key': { disposition: 'merge', mergeKey: true },
  'merge on both keys, with hardDelete': { disposition: 'merge', primaryKey: true, mergeKey: true, hardDelete: true },
  'merge with dedupSort and hardDelete': {
    disposition: 'merge',
    primaryKey: true,
    dedupSort: 'desc',
    hardDelete: true,
  },
  scd2: { disposition: 'scd2' },
  'scd2 with dedupSort and hardDelete': { disposition: 'scd2', primaryKey: true, dedupSort: 'asc', hardDelete: true },
  'scd2 with a merge key and a cursor': { disposition: 'scd2', mergeKey: true, hasCursor: true },
};

function optionsOf({ disposition, hasCursor, primaryKey, mergeKey, dedupSort, hardDelete }: Rules) {
  return {
    table: 't',
    writeDisposition: disposition,
    primaryKey: primaryKey ? 'id' : undefined,
    mergeKey: mergeKey ? 'day' : undefined,
    incremental: hasCursor ? { cursor: 'seq' } : undefined,
    columns: { rank: { dedupSort }, gone: { hardDelete } },
  };
}

const rarely = <Value>(value: fc.Arbitrary<Value>) =>
  fc.oneof({ weight: 4, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary: value });
const few = <Item>(item: fc.Arbitrary<Item>) => fc.array(item, { maxLength: 2 });

// The rare keys change the schema as they first appear: a fraction widens `amount` and a word gives it a variant.
const row = fc.record({
  id: fc.nat(4),
  day: fc.nat(2),
  seq: fc.nat(2),
  rank: fc.option(fc.nat(2), { nil: undefined }),
  gone: rarely(fc.boolean()),
  amount: fc.constantFrom<number | string>(1, 1, 1, 2, 2, 2, 2.5, 'n/a'),
  extra: rarely(fc.constantFrom('p', 'q')),
  items: rarely(few(fc.record({ sku: fc.constantFrom('a', 'b'), parts: rarely(few(fc.nat(1))) }))),
  tags: rarely(few(fc.constantFrom('x', 'y'))),
});

const ACTIONS = [
  'run',
  'run',
  'run',
  'extract',
  'extract',
  'normalize',
  'source fails',
  'load fails',
  'reply is lost',
  'lose the folder',
  'other machine',
] as const;

const step = fc.record({
  action: fc.constantFrom(...ACTIONS),
  refresh: rarely(fc.constant(true)),
  /** How many of the source's last rows it still offers, as real sources do. */
  repeats: fc.nat(5),
  rows: fc.array(row, { maxLength: 4 }),
});

/** Puts the stored rows together again from their tables. */
async function storedVersions(pipe: Pipeline): Promise<Version[]> {
  const names = await pipe.query<{ name: string }>('SELECT table_name AS name FROM duckdb_tables()');
  const read = async (table: string): Promise<any[]> =>
    names.some(({ name }) => name === table) ? pipe.query(`FROM ${table}`) : [];
  const [roots, ...nested] = [
    await read('t'),
    await read('t__items'),
    await read('t__items__parts'),
    await read('t__tags'),
  ];
  const unclaimed = new Set(nested.flat());
  const under = (parent, rows: any[]) =>
    rows
      .filter(
        (child) =>
          child._mr_parent_id === parent._mr_id &&
          child._mr_root_id === (parent._mr_root_id ?? parent._mr_id) &&
          unclaimed.delete(child),
      )
      .sort((a, b) => a._mr_list_idx - b._mr_list_idx);
  const versions = roots.map((root) => {
    const { id, day, seq, rank, gone, extra } = root;
    const items = under(root, nested[0]).map((item) => ({
      sku: item.sku,
      parts: under(item, nested[1]).map(({ value }) => value),
    }));
    // A column that began with a word is text, and holds numbers as theirs.
    const amount = root.amount__v_text ?? (root.amount === 'n/a' ? root.amount : Number(root.amount));
    const [from, to] = [root._mr_valid_from, root._mr_valid_to].map((time) => (time ? microsOf(time) : undefined));
    return {
      row: { id, day, seq, rank, gone, extra, amount, items, tags: under(root, nested[2]).map(({ value }) => value) },
      from,
      to,
    };
  });
  expect([...unclaimed], 'rows without a parent').toEqual([]);
  return versions;
}

const microsOf = (time: string) => Date.parse(time) * 1000 + Number(/\.\d{3}(\d{3})/.exec(time)?.[1] ?? 0);

function described(versions: readonly Version[]): string[] {
  const times = [...new Set(versions.flatMap(({ from, to }) => [from, to]).filter((time) => time !== undefined))].sort(
    (a, b) => a - b,
  );
  return versions
    .map((version) => `${times.indexOf(version.from!)}..${times.indexOf(version.to!)} ${textOf(version.row)}`)
    .sort();
}

async function* failAfter(rows: Row[]) {
  yield rows;
  throw new Error('planned');
}

test.each(Object.entries(WAYS))('%s agrees with the model', async (_, rules) => {
  const folder = tempFolder();
  const property = fc.asyncProperty(
    fc.array(step, { minLength: 4, maxLength: 10 }),
    fc.constantFrom(2, 100),
    async (steps, pageSize) => {
      const { destination, failNext } = failingCommits(duckdb(':memory:'));
      const [pipe, other] = ['here', 'there'].map((machine) =>
        pipeline({ name: 'model', destination, workDir: `${folder}/${machine}`, progress: false, pageSize }),
      );
      let committed = new Model(rules);
      /** What the destination will hold once the extracted packages load. */
      let extracted: Model | undefined;
      let offered: Row[] = [];

      for (const [index, { action, refresh = false, repeats, rows }] of [
        ...steps,
        { action: 'run', refresh: false, repeats: 5, rows: [] },
      ].entries()) {
        // The cursor drifts up, so that new rows fall before, on and after it.
        offered = [
          ...offered.slice(Math.max(0, offered.length - repeats)),
          ...rows.map((fresh) => ({ ...fresh, seq: fresh.seq + (index >> 1) })),
        ];
        const options: any = { ...optionsOf(rules), refresh };
        if (action === 'extract') {
          await pipe.extract(offered, options);
          extracted = (extracted ?? committed).load(offered, refresh);
        } else if (action === 'normalize') {
          await pipe.normalize();
        } else if (action === 'lose the folder') {
          rmSync(`${folder}/here`, { recursive: true, force: true });
          extracted = undefined;
        } else if (action === 'other machine') {
          if (extracted) continue;
          await other.run(offered, options);
          committed = committed.load(offered, refresh);
        } else {
          [committed, extracted] = [extracted ?? committed, undefined];
          let hasLoaded = action !== 'source fails';
          if (action === 'run') await pipe.run(offered, options);
          else if (action === 'source fails')
            await expect(pipe.run(failAfter(offered), options)).rejects.toMatchObject({ code: 'SOURCE_FAILED' });
          else {
            await pipe.normalize();
            await pipe.load();
            // A run with nothing to write never reaches the failure, and changes nothing either way.
            failNext({ when: action === 'load fails' ? 'while publishing' : 'after the commit' });
            await pipe.run(offered, options).catch((error) => expect(error.message).toContain('planned'));
            failNext();
            hasLoaded = action === 'reply is lost';
          }
          if (hasLoaded) committed = committed.load(offered, refresh);
        }
        expect(described(await storedVersions(pipe)), `after step ${index}`).toEqual(described(committed.versions));
      }
    },
  );
  await fc.assert(property, { seed: SEED + Object.values(WAYS).indexOf(rules), numRuns: RUNS, endOnFailure: true });
});
