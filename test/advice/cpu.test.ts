import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { memoryProject, tempFolder } from '../support/project.js';
import { rowsOf } from '../trace/support.js';
import { advised, healthy } from './support.js';

afterEach(() => void vi.unstubAllEnvs());

const rate = ({ spans: [extract] }) => extract.rows / extract.cpuSeconds;

test('busy CPU with low throughput', async () => {
  const { pipe, workDir } = memoryProject();
  const customers = rowsOf(100_000, (id) => ({ id, name: `customer ${id}` }));
  function* orders(customerOf, isDone) {
    for (let rows = 0; !isDone(rows); rows += 200)
      yield rowsOf(200, (index) => ({ customer: customerOf(99_999 - index).name }));
  }
  // As many rows as take this machine long enough to matter.
  const before = process.cpuUsage();
  await pipe.run(
    orders(
      (wanted) => customers.find(({ id }) => id === wanted),
      () => process.cpuUsage(before).user > 2.5e6,
    ),
    { table: 't' },
  );
  const { trace, finding, change } = advised(workDir, 'busy-cpu');
  expect(finding).toContain('rows a CPU second');
  expect(change).toContain("in the source's own code");

  const byId = new Map(customers.map((customer) => [customer.id, customer]));
  await pipe.run(
    orders(
      (wanted) => byId.get(wanted),
      (rows) => rows >= trace.tables[0].rows,
    ),
    { table: 't' },
  );
  expect(rate(healthy(workDir))).toBeGreaterThan(rate(trace) * 2);
});

/** A folder stands in for the control group, and the source for a scheduler under which each page needs 0.8 cores for one period. */
test('a throttled CPU quota', async () => {
  const root = tempFolder();
  vi.stubEnv('MILLRACE_CGROUP_ROOT', root);
  const { open, workDir } = memoryProject();
  const stat = { periods: 5000, throttled: 4000 };
  const publish = () =>
    writeFileSync(
      join(root, 'cpu.stat'),
      `usage_usec 1\nnr_periods ${stat.periods}\nnr_throttled ${stat.throttled}\nthrottled_usec 1\n`,
    );
  function* pages(quota) {
    for (let id = 0; id < 30; id++) {
      const periods = Math.ceil(0.8 / quota);
      stat.periods += periods;
      stat.throttled += periods - 1;
      publish();
      yield [{ id }];
    }
  }
  const runUnder = (quota, settings = {}) => {
    publish();
    writeFileSync(join(root, 'cpu.max'), `${quota * 100_000} 100000\n`);
    return open(settings).run(pages(quota), { table: 't' });
  };
  await runUnder(0.5, { cpuLimit: 4 });
  expect(advised(workDir, 'cpu-throttled').change).toContain('Set cpuLimit: 1');
  await runUnder(0.5);
  const { trace, finding, change } = advised(workDir, 'cpu-throttled');
  expect(finding).toContain('quota of 0.5 stopped the process in 50%');
  expect(change).toBe(`Raise the container's CPU limit to ${trace.pod.cpu}.`);

  await runUnder(trace.pod.cpu);
  expect(healthy(workDir).container).toMatchObject({ periods: 30, throttledPeriods: 0 });
});
