import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';

test('through kills and a restart, a reader of Postgres sees one total, and the tables end equal to the source', () => {
  const script = 'test/convergence/changes/run.mjs';
  const { status, stdout, stderr } = spawnSync(process.execPath, [script, 'postgres', '4', '--into', 'postgres'], {
    encoding: 'utf8',
  });
  expect(status, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/ 4 kills\n/);
  expect(stdout).toMatch(/ [1-9]\d* readings of the same total/);
  expect(stdout).toMatch(/ [1-9]\d* rows that matched the server/);
  expect(stdout).toMatch(/ [1-9]\d* rows that verify matched/);
});
