import { utimesSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { project } from '../support/project.js';

test('large rows get small row groups, which a later load of narrow rows leaves alone', async () => {
  const { pipe } = project({ memoryLimit: '256Mi' });
  const groupsOf = async (table: string) =>
    (await pipe.query(`SELECT DISTINCT row_group_id FROM pragma_storage_info('${table}')`)).length;
  await pipe.run(
    Array.from({ length: 8192 }, (_, id) => ({ id, text: String(id).padEnd(2000) })),
    { table: 'large' },
  );
  expect(await groupsOf('large')).toBe(4);
  await pipe.run(
    Array.from({ length: 8192 }, (_, id) => ({ id })),
    { table: 'narrow' },
  );
  expect([await groupsOf('large'), await groupsOf('narrow')]).toEqual([4, 1]);
});

test("a run waits while another reopens the file, but not for a dead run's mark", async () => {
  const { pipe, file } = project();
  let retries = 0;
  writeFileSync(`${file}.reopening`, '');
  utimesSync(`${file}.reopening`, new Date(), new Date(Date.now() + 2000));
  pipe.events$.subscribe((event) => event.type === 'retry' && ++retries && utimesSync(`${file}.reopening`, 0, 0));
  await pipe.run([{ id: 1 }], { table: 't' });
  expect(retries).toBe(1);
});
