import { makeTable } from 'apache-arrow';
import { defineResource, filesystem, type FileItem } from 'millrace';
import { truncateSync, utimesSync } from 'node:fs';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { advised, healthy } from './support.js';

const MIB = 2 ** 20;

test('a large table replaced on every run', async () => {
  const { pipe, workDir } = memoryProject();
  const upTo = (end, start = 0) =>
    makeTable({ id: Int32Array.from({ length: end - start }, (_, index) => start + index) });
  const replace = (end, refresh = false) => pipe.run(upTo(end), { table: 't', writeDisposition: 'replace', refresh });
  for (const end of [1_000_000, 1_000_010]) expect((await replace(end)).advice).toEqual([]);
  await replace(1_000_020);
  const { finding, change } = advised(workDir, 'large-replace');
  expect(finding).toContain('1,000,020 rows');
  expect(change).toContain("writeDisposition: 'merge'");
  expect((await replace(1_000_020, true)).advice).toEqual([]);

  const options = {
    name: 't',
    writeDisposition: 'merge',
    primaryKey: 'id',
    incremental: { cursor: 'id', initialValue: 1_000_020 },
  } as const;
  await pipe.run(
    defineResource(options, ({ incremental }: ResourceContext<number>) => upTo(1_000_030, incremental.startValue)),
  );
  expect(healthy(workDir).tables[0].rows).toBe(10);
  expect(await pipe.query('SELECT count(*) AS n FROM t')).toEqual([{ n: 1_000_030 }]);
});

function archive() {
  const place = memoryProject();
  const add = (name, bytes, day) => {
    const path = place.write(name, '');
    truncateSync(path, bytes);
    utimesSync(path, new Date(day), new Date(day));
  };
  const measure = async (file: FileItem) => ({ name: file.name, length: (await file.readBytes()).length });
  return { ...place, add, measure, files: filesystem({ bucketUrl: place.data }) };
}

test('files re-read on every run', async () => {
  const { pipe, workDir, data, add, measure, files } = archive();
  const options = { name: 't', writeDisposition: 'merge', primaryKey: 'name' } as const;
  add('old', 70 * MIB, '2025-01-01');
  for (const day of ['2025-02-01', '2025-02-02', '2025-02-03']) {
    add(`of ${day}`, MIB, day);
    const { advice } = await pipe.run(defineResource(options, () => files.map(measure)));
    expect(advice).toHaveLength(day === '2025-02-03' ? 1 : 0);
  }
  const { finding, change } = advised(workDir, 'files-reread');
  expect(finding).toContain('read 73 MiB of files, and 97% of that');
  expect(change).toContain('incremental: true');

  const onlyNew = defineResource(options, () => filesystem({ bucketUrl: data, incremental: true }).map(measure));
  await pipe.run(onlyNew);
  add('new', MIB, '2025-02-04');
  await pipe.run(onlyNew);
  expect(healthy(workDir).resources[0].counts.bytesRead).toBe(MIB);
});

test('a file that is written anew for each run is not re-read', async () => {
  const { pipe, add, measure, files } = archive();
  for (const hour of [10, 11, 12]) {
    add('snapshot', 70 * MIB, `2025-01-01T${hour}:00:00Z`);
    expect((await pipe.run(files.map(measure), { table: 't' })).advice).toEqual([]);
  }
});
