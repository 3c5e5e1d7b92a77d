import { defineResource } from 'millrace';
import { readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import { memoryProject, project } from '../support/project.js';
import { column, failureOf, gate, idsIn, packagesIn, rowsOf, startProgram } from './support.js';

const withCursor = { table: 't', incremental: { cursor: 'id' } } as const;
const NODE = [process.execPath];
const TSX = [process.execPath, createRequire(import.meta.url).resolve('tsx/cli')];

test('each stage can run in a process of its own', async () => {
  const place = project();
  for (const [program, status] of [
    ['extract', 'extracted'],
    ['normalize', 'normalized'],
  ]) {
    expect(await startProgram(program, place).ended).toMatchObject({ code: 0, stderr: '' });
    expect(packagesIn(place.workDir, status)).toHaveLength(1);
  }
  expect(await startProgram('load', place).ended).toMatchObject({ code: 0, stderr: '' });
  expect([await idsIn(place.pipe), await column(place.pipe, 'SELECT value FROM t__tags')]).toEqual([[1, 2], ['a']]);
});

describe('signals', () => {
  async function stop(program: string, signal: NodeJS.Signals, launcher = NODE) {
    const place = project();
    await place.pipe.run(rowsOf(1), withCursor);
    const { child, isWaiting, ended } = startProgram(program, place, { launcher });
    await isWaiting;
    child.kill(signal);
    const outcome = await ended;
    expect(outcome.code).not.toBe(0);
    const debris = packagesIn(place.workDir, 'extracting');
    expect(await idsIn(place.pipe)).toEqual([1]);
    await place.pipe.run(rowsOf(1, 2, 3), withCursor);
    expect(await idsIn(place.pipe)).toEqual([1, 2, 3]);
    return { ...outcome, debris };
  }

  test.each(['SIGINT', 'SIGTERM'] as const)(
    '%s closes the source, commits nothing and exits non-zero',
    async (signal) => {
      expect(await stop('slow', signal)).toMatchObject({
        stdout: 'waiting\nclosed\n',
        stderr: expect.stringContaining(`stopped by ${signal}`),
        debris: [],
      });
    },
  );

  // tsx follows up with SIGKILL when a busy machine keeps its child from answering at once, so only the outcome is certain.
  test.each(['SIGINT', 'SIGTERM'] as const)('%s stops a run under tsx', async (signal) => {
    expect((await stop('slow', signal, TSX)).stdout).toContain('waiting');
  });

  test('a source that ignores its signal does not keep the run alive', async () => {
    expect(await stop('deaf', 'SIGTERM')).toMatchObject({
      stderr: expect.stringContaining('stopped by SIGTERM'),
      debris: [],
    });
  });

  test('nor the process, when the program catches the error', async () => {
    expect(await stop('deaf, and catches the error', 'SIGTERM')).toMatchObject({
      stdout: 'waiting\nABORTED\n',
      signal: 'SIGTERM',
    });
  });

  test('a run leaves no listener behind', async () => {
    const before = process.listenerCount('SIGTERM');
    await memoryProject().pipe.run(rowsOf(1), withCursor);
    expect(process.listenerCount('SIGTERM')).toBe(before);
  });
});

describe('the lock', () => {
  test.each([
    ['a file', project],
    ['memory', memoryProject],
  ])('refuses a second run in one process, on %s, and leaves the first alone', async (_, make) => {
    const { pipe, open, folder } = make();
    const [reached, resume] = [gate(), gate()];
    const first = pipe.run(
      defineResource({ name: 't' }, async function* () {
        yield rowsOf(1);
        reached.open();
        await resume.opened;
      }),
    );
    await reached.opened;
    for (const second of [pipe, open({ workDir: `${folder}/other` })])
      expect((await failureOf(second.run(rowsOf(2), { table: 't' }))).code).toBe('ALREADY_RUNNING');
    await open({ name: 'other' }).run(rowsOf(3), { table: 't' });
    resume.open();
    await first;
    await pipe.run(rowsOf(4), { table: 't' });
    expect(await idsIn(pipe)).toEqual([1, 3, 4]);
  });

  test('refuses a run in a second process without waiting, while another pipeline waits its turn', async () => {
    const place = project();
    const { child, isWaiting, ended } = startProgram('slow', place);
    await isWaiting;
    const other = place.open({ name: 'other' });
    for (const pipe of [place.pipe, other])
      pipe.events$.subscribe((event) => event.type === 'retry' && child.stdin.end());
    const error = await failureOf(place.pipe.run(rowsOf(8), { table: 't' }));
    expect(error).toMatchObject({
      code: 'ALREADY_RUNNING',
      message: expect.stringContaining(`"test" is already running in another process (PID ${child.pid})`),
    });
    await other.run(rowsOf(9), { table: 't' });
    expect((await ended).code).toBe(0);
    expect(await idsIn(other)).toEqual([2, 3, 9]);
  });

  test('of a dead run clears itself', async () => {
    const place = project();
    const { child, isWaiting, ended } = startProgram('slow', place);
    await isWaiting;
    child.kill('SIGKILL');
    await ended;
    expect(packagesIn(place.workDir, 'extracting')).toHaveLength(1);
    await place.pipe.run(rowsOf(1), withCursor);
    expect(await idsIn(place.pipe)).toEqual([1]);
    expect(packagesIn(place.workDir, 'extracting')).toEqual([]);
    expect(readdirSync(place.folder).sort()).toEqual(['test.duckdb', 'work']);
  });
});
