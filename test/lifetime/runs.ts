import { defineResource } from 'millrace';
import { expect, test } from 'vitest';
import { setUp, type Target } from './support.js';

export function testRuns(target: Target) {
  test('_mr_runs has the runs that loaded or failed, within retention', async () => {
    const { pipe, open, read } = await setUp(target);
    const orders = (give: () => object[]) => defineResource({ name: 'orders', incremental: { cursor: 'id' } }, give);
    const readRuns = () =>
      read('_mr_runs', 'pipeline, status, row_count, error_code, error', 'started_at <= finished_at');
    const failing = orders(() => {
      throw new Error("It's \0 down");
    });
    for (let count = 0; count < 2; count++) await pipe.run(orders(() => [{ id: 1 }]));
    await expect(pipe.run(failing)).rejects.toThrow(/down/);
    expect(await readRuns()).toEqual([
      expect.stringMatching(/^shop:failed:0:SOURCE_FAILED:Resource "orders": .*It's \\u0000 down/),
      'shop:loaded:1:null:null',
    ]);
    await open({ retention: '1ms' }).run(orders(() => [{ id: 2 }, { id: 3 }]));
    expect(await readRuns()).toEqual(['shop:loaded:2:null:null']);
  });
}
