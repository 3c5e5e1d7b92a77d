import { defineResource, secret } from 'millrace';
import { rmSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { shopFolder } from './support.js';

test('status --max-age fails for a failing or stale pipeline, without its working folder', async () => {
  const { pipe, cli, file, workDir } = shopFolder();
  vi.stubEnv('SHOP_TOKEN', 'hunter2-token');
  onTestFinished(() => void vi.unstubAllEnvs());
  const failing = defineResource({ name: 'orders' }, () => {
    throw new Error(`Refused ${secret('SHOP_TOKEN')}`);
  });
  const check = () => cli('status', '--duckdb', file, '--max-age', '2h');
  await pipe.run([{ id: 1 }], { table: 'orders' });
  // As in a dataset from before there was such a table.
  await runByHand('DROP TABLE _mr_runs', file);
  await expect(pipe.run(failing)).rejects.toThrow();
  rmSync(workDir, { recursive: true });
  expect(await check()).toEqual({
    status: 1,
    out: expect.stringMatching(/Recent runs\n.*failed +0 rows.*\n.*Refused \[secret SHOP_TOKEN\]/),
    error: expect.stringContaining('failed, and none has loaded since'),
  });
  await pipe.run([{ id: 2 }], { table: 'orders' });
  expect(await check()).toMatchObject({ status: 0, error: '' });
  await runByHand(
    'UPDATE _mr_loads SET committed_at = make_timestamptz(epoch_us(committed_at) - 3 * 3600_000_000)',
    file,
  );
  expect(await check()).toMatchObject({ status: 1, error: expect.stringContaining('more than --max-age') });
});
