// A rollback that stops half-way, or meets a compaction. The other cases of `undo` are in test/lifetime.
import { iceberg } from 'millrace';
import { expect, test } from 'vitest';
import { PipelineManager } from '../../../packages/engine/src/manage/index.js';
import { tempFolder } from '../../support/project.js';
import { front, isCommit, lake, pass, reply, seaweed } from './support.js';

const MERGE = { table: 't', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'n' } } as const;
const row = (id: number, n: number) => ({ id, n, items: [{ n }] });

test('a rollback past a compaction can be given up or finished, and its files outlast the expiry of snapshots', async () => {
  const { pipe, open, dataset } = lake();
  const manage = (options = {}) =>
    new PipelineManager({
      name: 'test',
      dataset,
      workDir: tempFolder(),
      destination: iceberg({ ...seaweed, ...options }),
    });
  const read = async () => {
    const rows = await pipe.query('SELECT n FROM t UNION ALL SELECT n FROM t__items ORDER BY n');
    return rows.map(({ n }) => n);
  };
  await pipe.run([row(1, 1), row(2, 2)], MERGE);
  const [loadId] = (await pipe.run([row(2, 9)], MERGE)).loadIds;
  await manage().compact([]);
  const refusing = await front(async (call) =>
    isCommit(call, 't__items') ? reply(400, { error: { message: 'Not now' } }) : pass(call),
  );

  await expect(manage(refusing).undo(loadId)).rejects.toThrow(/Not now/);
  await expect(manage().planUndo(loadId)).rejects.toThrow(/is unfinished/);
  await manage().drop({ loadIds: (await manage().unfinished()).map((load) => load.loadId) });
  expect(await read()).toEqual([1, 1, 9, 9]);

  await expect(manage(refusing).undo(loadId)).rejects.toThrow(/Not now/);
  for (const id of [3, 4]) await open({ retention: '1ms' }).run([row(id, id)], MERGE);
  expect(await read()).toEqual([1, 1, 2, 2, 3, 3, 4, 4]);
});
