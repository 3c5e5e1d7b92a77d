// Small programs for the tests that need a process of their own.
import { defineResource, duckdb, pipeline } from 'millrace';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';

const { program, name, file, workDir } = JSON.parse(process.argv[2]);
const pipe = pipeline({ name, destination: duckdb(file), workDir, progress: false });
const incremental = { cursor: 'id' };

/** Yields a row, then waits until the test closes standard input. */
const slow = (heedsSignal) =>
  defineResource({ name: 't', incremental }, async function* ({ signal }) {
    try {
      yield [{ id: 2 }];
      console.log('waiting');
      await once(process.stdin.resume(), 'end', heedsSignal ? { signal } : {});
      yield [{ id: 3 }];
    } finally {
      process.stdin.pause();
      console.log('closed');
    }
  });

const noise = (rows) =>
  Array.from({ length: rows }, (_, index) => ({ id: index + 2, noise: randomBytes(500).toString('hex') }));

const programs = {
  slow: () => pipe.run(slow(true)),
  deaf: () => pipe.run(slow(false)),
  'deaf, and catches the error': () => pipe.run(slow(false)).catch((error) => console.log(error.code)),
  extract: () => pipe.extract([{ id: 1, tags: ['a'] }, { id: 2 }], { table: 't', incremental }),
  normalize: () => pipe.normalize(),
  load: () => pipe.load(),
  large: () => pipe.run(noise(8000), { table: 't', incremental }),
  'extract large': () => pipe.extract(noise(8000), { table: 't', incremental }),
  'only finish': () => pipe.run([]),
  async times() {
    const rows = [{ day: '2024-02-29', local: '2024-03-10 02:30', instant: new Date('2024-03-10T07:30:00Z') }];
    for (const _ of [1, 2]) await pipe.run(rows, { table: 't', incremental: { cursor: 'local' } });
    console.log(JSON.stringify(await pipe.query('SELECT day, local, instant FROM t')));
  },
};

await programs[program]();
