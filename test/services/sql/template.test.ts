import { expect, test } from 'vitest';
import { scaffold } from '../support/scaffold.js';

test('the sql template type-checks, runs and passes its own test as it is scaffolded', async () => {
  const { run, manifest } = await scaffold('sql');
  expect(manifest).toMatchObject({
    dependencies: { 'better-sqlite3': expect.stringMatching(/^\^12/) },
    allowScripts: { 'better-sqlite3': true },
  });

  await run('npm', 'run', 'typecheck');
  expect(await run('npm', 'start')).toMatch(/Hill Bakery.*1.*120\.00/);
  expect(await run('npm', 'test')).toMatch(/Tests +1 passed/);
});
