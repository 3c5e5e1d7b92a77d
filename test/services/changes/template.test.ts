import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scaffold } from '../support/scaffold.js';
import { server } from '../support/servers.mjs';

async function runSql(url: string, sql: string) {
  const client = new pg.Client(url);
  await client.connect();
  await client.query(sql).finally(() => client.end());
}

test('the changes template says what server it needs, follows one, and ends cleanly on SIGTERM', async () => {
  const { project, run } = await scaffold('changes');
  await run('npm', 'run', 'typecheck');
  expect(await run('npm', 'test')).toMatch(/Tests +1 passed/);
  const args = ['--import', 'tsx', 'pipeline.ts'];
  await expect(run(process.execPath, ...args)).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: This pipeline needs PostgreSQL 14[^]*DATABASE_URL=\S+\n$/),
  });

  const url = server('logical').url.replace(/postgres$/, 'template_shop');
  await runSql(server('logical').url, 'CREATE DATABASE template_shop');
  await runSql(url, 'CREATE TABLE orders (id int PRIMARY KEY)');
  writeFileSync(join(project, '.env'), `DATABASE_URL=${url}\n`);
  const child = spawn(process.execPath, args, { cwd: project });
  onTestFinished(() => void child.kill('SIGKILL'));
  let printed = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (printed += text));
  const waitFor = (text: string) => vi.waitFor(() => expect(printed).toContain(text), { timeout: 120_000 });
  await waitFor('Following the changes');
  await runSql(url, 'INSERT INTO orders VALUES (1), (2)');
  await waitFor('orders: 2 new or changed');
  child.kill('SIGTERM');
  expect(await once(child, 'close'), printed).toEqual([0, null]);
});
