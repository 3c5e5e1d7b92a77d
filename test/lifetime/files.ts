import { defineResource, filesystem, readCsv, readJsonl } from 'millrace';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { setUp, type Target } from './support.js';

const csv = (...ids: unknown[]) => `id,note\n${ids.map((id) => `${id as string},x\n`).join('')}`;
const jsonl = (...ids: number[]) => ids.map((id) => `{"id":${id}}\n`).join('');

interface Shape {
  listing?: object;
  reader?: () => any;
  /** What follows the listing, in place of the reader alone. */
  steps?: (files: any) => any;
  options?: object;
  hasTransformer?: boolean;
}

export function testFiles(target: Target) {
  async function setUpFiles() {
    const project = await setUp(target);
    function visits({ listing, reader = readCsv, steps, options, hasTransformer }: Shape = {}) {
      const parent = defineResource({ name: 'visits', ...options }, () => {
        const files = filesystem({ bucketUrl: project.data, incremental: true, filesPerPage: 1, ...listing });
        return steps ? steps(files) : files.pipe(reader());
      });
      const child = defineResource({ name: 'hits', from: parent }, ({ id }: any) => [{ id }]);
      return hasTransformer ? [parent, child] : [parent];
    }
    return { ...project, run: (shape?: Shape, options?: object) => project.pipe.run(visits(shape), options) };
  }

  describe('an incremental file under append', () => {
    test('is skipped when it is uploaded again unchanged', async () => {
      const { run, write, read } = await setUpFiles();
      write('a.csv', csv(1, 2));
      await run();
      write('a.csv', csv(1, 2));
      await run();
      expect([await read('visits'), (await run()).loadIds]).toEqual([['1', '2'], []]);
    });

    test.each([
      ['CSV', readCsv, csv(1, 2), '2,x\n3,x\n'],
      ['CSV without its last line break', readCsv, csv(1, 2).trimEnd(), '\n2,x\n3,x\n'],
      ['JSONL', readJsonl, jsonl(1, 2), jsonl(2, 3)],
      ['gzipped JSONL', readJsonl, gzipSync(jsonl(1, 2)), gzipSync(jsonl(2, 3))],
    ])('of %s gives only its new rows when it has grown', async (_, reader, first, added) => {
      const { run, write, read } = await setUpFiles();
      write('a', first);
      await run({ reader, hasTransformer: true });
      write('a', Buffer.concat([Buffer.from(first), Buffer.from(added)]));
      await run({ reader, hasTransformer: true });
      expect([await read('visits'), await read('hits')]).toEqual([
        ['1', '2', '2', '3'],
        ['1', '2', '2', '3'],
      ]);
    });

    test('quarantines its old bad rows once when it has grown', async () => {
      const { run, write, read } = await setUpFiles();
      const shape = { reader: readJsonl, options: { onBadRow: 'quarantine' } };
      write('a', `${jsonl(1)}{oops\n`);
      await run(shape);
      write('a', `${jsonl(1)}{oops\n${jsonl(2)}{oops\n`);
      await run(shape);
      expect([await read('visits'), await read('_mr_quarantine', 'resource')]).toEqual([
        ['1', '2'],
        ['visits', 'visits'],
      ]);
    });

    test.each([
      ['rewritten', csv(1, 2), csv(1, 3)],
      ['longer, with other first rows', csv(1), csv(2, 3)],
      ['longer in its last line', 'id,note\n1,x', 'id,note\n1,xy\n'],
    ])('stops the run when it is %s, until onChange says what to do', async (_, before, after) => {
      const { run, write, read } = await setUpFiles();
      write('a.csv', before);
      await run();
      const old = await read('visits');
      write('a.csv', after);
      await expect(run()).rejects.toMatchObject({ code: 'FILE_CHANGED', message: expect.stringContaining('onChange') });
      expect(await read('visits')).toEqual(old);
      await run({ listing: { onChange: 'append' } });
      expect(await read('visits')).toHaveLength(old.length + after.trim().split('\n').length - 1);
    });

    const replace = { listing: { onChange: 'replace' } };

    test.runIf(target.merges).each([
      ['the reader alone', {}],
      ['a fileColumn', { reader: () => readCsv({ fileColumn: 'file' }) }],
      [
        'code and a transformer',
        { steps: (files) => files.pipe(readCsv()).map(({ id }) => ({ id })), hasTransformer: true },
      ],
      ['commitEvery', { options: { incremental: { commitEvery: 1 } } }],
    ])("with %s loses its old rows under onChange: 'replace'", async (_, shape: Shape) => {
      const { run, write, read } = await setUpFiles();
      write('a.csv', csv(1));
      write('b.csv', csv(2));
      await run(shape);
      write('a.csv', csv(1, 3));
      write('c.csv', csv(4));
      await run(shape);
      write('d.csv', csv(5));
      await run(shape);
      write('b.csv', csv(6));
      write('d.csv', csv());
      await run({ ...shape, ...replace });
      expect(await read('visits')).toEqual(['1', '3', '4', '6']);
      if (shape.hasTransformer) expect(await read('hits')).toEqual(['1', '3', '4', '6']);
      expect((await run({ ...shape, ...replace })).loadIds).toEqual([]);
    });

    test.runIf(target.merges)('is not replaced at the cost of a file that is gone', async () => {
      const { run, write, read, data } = await setUpFiles();
      write('a.csv', csv(1));
      write('b.csv', csv(2));
      await run();
      rmSync(join(data, 'a.csv'));
      write('b.csv', csv(3));
      await expect(run(replace)).rejects.toThrow(/a\.csv, which is gone/);
      expect(await read('visits')).toEqual(['1', '2']);
    });

    test.skipIf(target.merges)('cannot be replaced where rows cannot be deleted', async () => {
      const { run, write, read } = await setUpFiles();
      write('a.csv', csv(1));
      await run(replace);
      write('a.csv', csv(2));
      await expect(run(replace)).rejects.toThrow(/cannot delete/);
      expect(await read('visits')).toEqual(['1']);
    });

    test.each([
      ['.filter()', (keeps) => (files) => files.filter(keeps).pipe(readCsv())],
      [
        'a generator',
        (keeps) => (files) =>
          files.pipe(async function* (pages) {
            for await (const page of pages) yield page.filter(keeps);
          }, readCsv()),
      ],
    ])('loads once %s lets it through', async (_, filtering) => {
      const { run, write, read } = await setUpFiles();
      write('a.csv', csv(1));
      write('b.csv', csv(2));
      await run({ steps: filtering(({ name }) => name === 'a.csv') });
      await run({ steps: filtering(() => true) });
      expect(await read('visits')).toEqual(['1', '2']);
    });

    test('is read again for a transformer that is behind, and for that alone', async () => {
      const { run, write, read } = await setUpFiles();
      write('b.csv', csv(1));
      await run();
      write('b.csv', csv(1, 2));
      write('a.csv', csv(3));
      write('c.csv', csv(4));
      await run({ hasTransformer: true });
      expect([await read('visits'), await read('hits')]).toEqual([
        ['1', '2', '3', '4'],
        ['1', '2', '3', '4'],
      ]);
      expect((await run({ hasTransformer: true })).loadIds).toEqual([]);
    });

    test('takes the place of the snapshot that replace left', async () => {
      const { run, write, read } = await setUpFiles();
      write('a.csv', csv(1));
      await run({ listing: { incremental: false }, options: { writeDisposition: 'replace' } });
      write('b.csv', csv(2));
      await run();
      expect(await read('visits')).toEqual(['1', '2']);
    });
  });

  describe.runIf(target.merges)('an incremental file under merge', () => {
    test.each([false, true])(
      'loses its rows when it comes with only its header; transformer: %s',
      async (hasTransformer) => {
        const { run, write, read } = await setUpFiles();
        const options = { writeDisposition: 'merge', mergeKey: 'file' };
        const shape = { reader: () => readCsv({ fileColumn: 'file' }), options, hasTransformer };
        write('a.csv', csv(1));
        write('b.csv', csv(2));
        await run(shape);
        write('a.csv', csv());
        write('b.csv', csv(2, 3));
        await run(shape);
        expect(await read(hasTransformer ? 'hits' : 'visits')).toEqual(['2', '3']);
        write('b.csv', csv());
        await run(shape);
        expect(await read(hasTransformer ? 'hits' : 'visits')).toEqual([]);
      },
    );

    test('does not turn newer rows back when it is touched or grows', async () => {
      const { run, write, read } = await setUpFiles();
      const shape = { options: { writeDisposition: 'merge', primaryKey: 'id' } };
      write('1.csv', 'id,note\n1,old\n');
      write('2.csv', 'id,note\n1,new\n');
      await run(shape);
      write('1.csv', 'id,note\n1,old\n');
      await run(shape);
      write('1.csv', 'id,note\n1,old\n2,more\n');
      await run(shape);
      expect(await read('visits', 'id, note')).toEqual(['1:new', '2:more']);
    });
  });
}
