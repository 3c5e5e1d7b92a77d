import { spawnSync } from 'node:child_process';
import { existsSync, mkdtempSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { contentOf, open, runDay, workDirOf } from './scenario.mjs';
import { targets } from './targets.mjs';

const CHILD = fileURLToPath(new URL('child.mjs', import.meta.url));

function kill(job, more) {
  const { signal, stderr } = spawnSync(process.execPath, [CHILD, JSON.stringify({ ...job, ...more })], { encoding: 'utf8' });
  expect({ signal, stderr }).toEqual({ signal: 'SIGKILL', stderr: '' });
}

const packagesIn = (workDir) => readdirSync(workDir, { recursive: true, encoding: 'utf8' }).filter((path) => /\d{8}T\d{9}/.test(path));

describe.each(Object.entries(targets))('%s', (target, { commitSteps, save }) => {
  // Each step, with whether the load stands by then. A stage starts in the same breath as the last one finishes.
  const steps = {
    'extract-started': false,
    'mid-extract': false,
    'extract-finished': false,
    'normalize-finished': false,
    ...commitSteps,
    committed: true,
    'load-finished': true,
  };
  const everyStep = Object.keys(steps);
  const cases = [
    ...['append', 'replace', 'merge', 'scd2'].map((way) => ({ way, at: everyStep })),
    { way: 'append with an idempotencyKey', at: ['extract-finished', 'committed'] },
    { way: 'append in pieces', at: ['extract-finished', 'committed'], nth: 2 },
    { way: 'merge in pieces', at: ['mid-extract'] },
    { way: 'append through staging', at: ['mid-extract', 'extract-finished', 'committed'] },
  ];

  describe.each(cases)('$way', ({ way, at, nth }) => {
    const job = { target, way, size: 20, folder: '' };
    let empty, dayOne, before, after;

    beforeAll(async () => {
      job.folder = mkdtempSync(join(tmpdir(), 'millrace-crash-'));
      empty = await save(job.folder);
      await runDay(open(job), job, 1);
      [before, dayOne] = [await contentOf(job), await save(job.folder)];
      await runDay(open(job), job, 2);
      after = await contentOf(job);
      expect(Object.keys(before)).toHaveLength(3);
      expect(after.orders__refunds).toHaveLength(25);
    });
    afterAll(() => rmSync(job.folder, { recursive: true, force: true }));

    test.each(at)('killed at %s, the next run gives the tables of an undisturbed one', async (step) => {
      const workDir = workDirOf(job.folder);
      await dayOne();
      rmSync(workDir, { recursive: true, force: true });
      kill(job, { day: 2, step, nth });
      const crashed = await save(job.folder);
      if (!way.includes('pieces')) expect(await contentOf(job)).toEqual(steps[step] ? after : before);

      renameSync(workDir, `${workDir}.kept`);
      await runDay(open(job), job, 2);
      expect(await contentOf(job), 'having lost the working folder').toEqual(after);

      await crashed();
      rmSync(workDir, { recursive: true });
      renameSync(`${workDir}.kept`, workDir);
      const { warnings } = await runDay(open(job), job, 2);
      expect(await contentOf(job), 'with the working folder').toEqual(after);
      expect(warnings).toEqual([]);
      expect(packagesIn(workDir)).toEqual([]);
    });

    if (way !== 'append') return;
    test('the very first load survives a kill in its commit, and another while it recovers', async () => {
      await empty();
      for (const step of Object.keys(commitSteps).slice(-2)) kill(job, { day: 1, step });
      expect(existsSync(workDirOf(job.folder))).toBe(true);
      await runDay(open(job), job, 1);
      expect(await contentOf(job)).toEqual(before);
    });
  });
});
