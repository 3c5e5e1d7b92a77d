// A load lands whole, once, or not at all, and the destination holds the truth.
import { resolveSettings, type Destination, type DestinationClient, type PipelineError } from '@millrace/core';
import { defineResource, defineSource } from '@millrace/sdk';
import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { expectFailure, range, rowsWithIds, type SuiteCheck, type CaseContext } from './case-context.js';

const WITH_CURSOR = { table: 't', incremental: { cursor: 'id' } } as const;

/** Returns the same destination, with each commit passed through `wrap`. */
function wrapCommit(
  inner: Destination,
  wrap: (commit: DestinationClient['commit']) => DestinationClient['commit'],
): Destination {
  return {
    id: inner.id,
    abilities: inner.abilities,
    isTransient: (error) => inner.isTransient(error),
    async connect(options) {
      const client = await inner.connect(options);
      client.commit = wrap(client.commit.bind(client));
      return client;
    },
  };
}

async function asWriter(context: CaseContext, work: (client: DestinationClient) => Promise<void>): Promise<void> {
  const client = await context.destination.connect({
    pipeline: 'suite',
    dataset: context.dataset,
    settings: resolveSettings({ workDir: context.folder }),
    access: 'write',
  });
  await work(client).finally(() => client.close());
}

export const COMMIT_CHECKS: readonly SuiteCheck[] = [
  {
    name: 'the cursor, the state and the idempotency keys come back without the working folder',
    async run(context) {
      const starts: unknown[] = [];
      const resource = (ids: number[]): ReturnType<typeof defineResource> =>
        defineResource({ name: 't', incremental: { cursor: 'id' } }, ({ incremental, state }) => {
          starts.push([incremental.startValue, state.note]);
          state.note = `it's "${ids.length}" \0 🌍`;
          return rowsWithIds(ids);
        });
      await context.pipeline({ workDir: 'a' }).run(resource([1, 2]), { idempotencyKey: 'first' });
      await context.pipeline({ workDir: 'b' }).run(resource([9]), { idempotencyKey: 'first' });
      await context.pipeline({ workDir: 'c' }).run(resource([1, 2, 3]));
      assert.deepEqual(starts, [
        [undefined, undefined],
        [2, `it's "2" \0 🌍`],
      ]);
      assert.deepEqual(await context.ids(), [1, 2, 3]);
    },
  },
  {
    name: '5,000 rows at one cursor value load once',
    async run(context) {
      for (const count of [5000, 5001, 5001])
        await context.pipeline().run(
          range(count).map((id) => ({ id, day: '2024-02-29' })),
          { table: 't', incremental: { cursor: 'day' } },
        );
      assert.deepEqual(await context.ids(), range(5001));
    },
  },
  {
    name: 'a load id commits once',
    async run(context) {
      let committedTables: unknown;
      const twice = wrapCommit(context.destination, (commit) => async (load, signal) => {
        committedTables = load.tables;
        await commit(load, signal);
        await commit(load, signal);
      });
      const { loadIds } = await context.pipeline({ destination: twice }).run([{ id: 1, tags: ['a'] }], { table: 't' });
      assert.deepEqual([await context.ids(), await context.data('t__tags')], [[1], [{ value: 'a' }]]);
      const loads = await context.read((client) => client.readLoads({ limit: 5 }));
      assert.deepEqual(
        loads.map(({ loadId, tables }) => [loadId, tables]),
        [[loadIds[0], committedTables]],
      );
    },
  },
  {
    name: 'a load that fails at its last check changes nothing, not even the columns',
    async run(context) {
      await context.pipeline().run(rowsWithIds([1]), WITH_CURSOR);
      const failing = wrapCommit(
        context.destination,
        (commit) => (load, signal) => commit({ ...load, verify: () => Promise.reject(new Error('planned')) }, signal),
      );
      const failure = await expectFailure(
        context
          .pipeline({ destination: failing, workDir: 'other' })
          .run([{ id: 2, added: true, tags: ['a'] }], WITH_CURSOR),
      );
      assert.match(failure.message, /planned/);
      assert.deepEqual([await context.columns(), await context.ids()], [{ t: { id: 'bigint' } }, [1]]);
      await context.pipeline().run(rowsWithIds([1, 2]), WITH_CURSOR);
      assert.deepEqual(await context.ids(), [1, 2]);
    },
  },
  {
    name: 'chunkedLoad: false commits several resources as one load',
    async run(context) {
      const source = defineSource(
        { name: 's' },
        ['a', 'b'].map((name) => defineResource({ name }, () => rowsWithIds([1]))),
      );
      for (const workDir of ['one', 'two'])
        await context.pipeline({ chunkedLoad: false, workDir }).run(source, { idempotencyKey: 'key' });
      assert.deepEqual([await context.ids('a'), await context.ids('b')], [[1], [1]]);
    },
  },
  ...(['append', 'merge'] as const).map((writeDisposition): SuiteCheck => ({
    name: `two pipelines ${writeDisposition} to one new table at once: all rows load, or one is refused`,
    isFor: ({ dispositions }) => dispositions.includes(writeDisposition),
    async run(context) {
      const ids = [range(60), range(60, writeDisposition === 'merge' ? 40 : 60)];
      const runs = await Promise.allSettled(
        ids.map((some, index) =>
          context
            .pipeline({ name: `p${index}` })
            .run(rowsWithIds(some), { table: 't', writeDisposition, primaryKey: 'id' }),
        ),
      );
      const loaded = ids.filter((_, index) => runs[index]?.status === 'fulfilled');
      assert.ok(loaded.length > 0, 'Both runs failed.');
      assert.deepEqual(await context.ids(), [...new Set(loaded.flat())]);
    },
  })),
  {
    name: 'two runs of one pipeline on two machines load no row twice',
    async run(context) {
      await context.pipeline().run(rowsWithIds([1]), WITH_CURSOR);
      const failures: PipelineError[] = [];
      const note = (error: unknown): void => void failures.push(error as PipelineError);
      async function* overtaken(): AsyncGenerator<{ id: number }[]> {
        await context
          .pipeline({ workDir: 'other' })
          .run(rowsWithIds([1, 2]), WITH_CURSOR)
          .catch(note);
        yield rowsWithIds([1, 2]);
      }
      await context.pipeline().run(overtaken(), WITH_CURSOR).catch(note);
      assert.deepEqual(
        failures.map(({ code }) => code),
        ['ALREADY_RUNNING'],
      );
      await context.pipeline().run(rowsWithIds([1, 2]), WITH_CURSOR);
      assert.deepEqual(await context.ids(), [1, 2]);
    },
  },
  {
    name: 'a reader sees 100 rows or 120 while they are replaced',
    isFor: ({ dispositions }) => dispositions.includes('replace'),
    async run(context) {
      const replace = (count: number): Promise<unknown> =>
        context
          .pipeline({ loaderFileSize: 30 })
          .run(rowsWithIds(range(count)), { table: 't', writeDisposition: 'replace' });
      await replace(100);
      const counts = new Set<number>();
      const progress = { isDone: false };
      const run = replace(120).finally(() => (progress.isDone = true));
      const poll = async (): Promise<void> => {
        // A store in memory answers without ever letting the run have a turn.
        while (!progress.isDone) {
          counts.add((await context.rows('t')).length);
          await setImmediate();
        }
      };
      await Promise.all([run, poll()]);
      assert.deepEqual(
        [...counts].filter((count) => count !== 100 && count !== 120),
        [],
      );
      assert.deepEqual(await context.ids(), range(120));
    },
  },
  {
    name: 'more seen rows than one page holds are stored, read back and cleared',
    async run(context) {
      const load = async (count: number, at: number): Promise<number> => {
        const rows = range(count).map((id) => ({ id, at }));
        const { tables } = await context.pipeline().run(rows, { table: 't', incremental: { cursor: 'at' } });
        return tables.t?.rows ?? 0;
      };
      assert.deepEqual([await load(12_000, 1), await load(12_001, 1), await load(1, 2)], [12_000, 1, 1]);
      const seen = await context.read(async (client) => {
        const [state] = await client.readStates();
        return state ? client.readSeen(state) : [];
      });
      // The scope `undo` has the way back to the rows that were cleared.
      assert.equal(seen.filter(([scope]) => scope !== 'undo').length, 1);
    },
  },
  {
    name: 'drop removes tables, schemas and state, and leaves the rest',
    async run(context) {
      const pipe = context.pipeline();
      await pipe.run([{ id: 1, tags: ['a'] }], WITH_CURSOR);
      await pipe.run(rowsWithIds([1]), { table: 'kept' });
      await asWriter(context, async (client) =>
        client.drop(
          ['t'],
          (await client.readStates()).filter(({ resource }) => resource === 't'),
        ),
      );
      assert.deepEqual(await context.columns(), { kept: { id: 'bigint' } });
      await pipe.run(rowsWithIds([1]), WITH_CURSOR);
      assert.deepEqual([await context.ids(), Object.keys(await context.columns()).sort()], [[1], ['kept', 't']]);
    },
  },
  {
    name: 'load records past the retention go',
    async run(context) {
      await context.pipeline().run(rowsWithIds([1]), { table: 't' });
      const pruning = wrapCommit(
        context.destination,
        (commit) => (load, signal) => commit({ ...load, pruneBefore: new Date() }, signal),
      );
      const { loadIds } = await context.pipeline({ destination: pruning }).run(rowsWithIds([2]), { table: 't' });
      assert.deepEqual(
        (await context.read((client) => client.readLoads({ limit: 5 }))).map(({ loadId }) => loadId),
        loadIds,
      );
      assert.deepEqual(await context.ids(), [1, 2]);
    },
  },
];
