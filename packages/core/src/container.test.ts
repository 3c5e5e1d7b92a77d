import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { readContainer, readThrottling } from './container.js';

const machine = vi.hoisted(() => ({ usable: 8 }));
vi.mock('node:os', async (original) => ({
  ...(await original<object>()),
  availableParallelism: () => machine.usable,
  cpus: () => Array.from({ length: 8 }),
  totalmem: () => 2 ** 34,
}));

const MIB = 2 ** 20;
const NO_LIMIT = '9223372036854771712\n';

/** Makes a folder stand in for /sys/fs/cgroup, and gives the file that stands in for /proc/self/cgroup. */
function groups(membership: string, files: Record<string, string>, usable = 8) {
  const root = mkdtempSync(join(tmpdir(), 'millrace-cgroup-'));
  for (const [name, text] of Object.entries({ ...files, membership })) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), text);
  }
  machine.usable = usable;
  vi.stubEnv('MILLRACE_CGROUP_ROOT', root);
  vi.spyOn(process, 'constrainedMemory').mockReturnValue(0);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    vi.restoreAllMocks();
    rmSync(root, { recursive: true });
  });
  return join(root, 'membership');
}

test.each([
  ['Node 20', 1.5, 8, 1.5],
  ['Node 22, which rounds it down', 1.5, 1, 1.5],
  ['Node 22', 2, 2, 2],
  ['Node 22', 0.5, 1, 0.5],
  ['a process that may use only two cores', 4, 2, undefined],
  ['a machine with no more cores than that', 8, 8, undefined],
])('%s: a quota of %d', (_, quota, usable, seen) => {
  expect(readContainer(groups('0::/\n', { 'cpu.max': `${quota * 100_000} 100000\n` }, usable)).cpuQuota).toBe(seen);
});

test('version 2: the lowest limit of the groups above counts, and its throttling', () => {
  const membership = groups('0::/tasks/one/app\n', {
    'tasks/memory.max': `${900 * MIB}\n`,
    'tasks/one/memory.max': `${512 * MIB}\n`,
    'tasks/one/cpu.max': '25000 100000\n',
    'tasks/one/cpu.stat': 'nr_periods 40\nnr_throttled 30\n',
    'tasks/one/app/memory.max': 'max\n',
    'tasks/one/app/cpu.max': 'max 100000\n',
    'tasks/one/app/cpu.stat': 'nr_periods 0\nnr_throttled 0\n',
    'tasks/other/memory.max': `${MIB}\n`,
  });
  expect(readContainer(membership)).toEqual({ cpuQuota: 0.25, memoryBytes: 512 * MIB });
  expect(readThrottling(membership)).toEqual({ periods: 40, throttledPeriods: 30 });
});

test('version 1: the limit of a parent that is hidden from the container counts', () => {
  const membership = groups('9:memory:/ecs/task/app\n3:cpu,cpuacct:/ecs/task/app\n', {
    'memory/memory.limit_in_bytes': NO_LIMIT,
    'memory/memory.stat': `cache 0\nhierarchical_memory_limit ${512 * MIB}\n`,
    'cpu/cpu.cfs_quota_us': '-1\n',
    'cpu/cpu.cfs_period_us': '100000\n',
  });
  expect(readContainer(membership)).toEqual({ cpuQuota: undefined, memoryBytes: 512 * MIB });
});

test("version 1: a parent's quota counts", () => {
  const membership = groups('3:cpu,cpuacct:/ecs/task/app\n', {
    'cpu/ecs/task/cpu.cfs_quota_us': '50000\n',
    'cpu/ecs/task/cpu.cfs_period_us': '100000\n',
    'memory/memory.limit_in_bytes': NO_LIMIT,
  });
  expect(readContainer(membership)).toEqual({ cpuQuota: 0.5, memoryBytes: undefined });
});

test('without control groups there are no limits', () => {
  expect(readContainer(groups('', {}))).toEqual({ cpuQuota: undefined, memoryBytes: undefined });
});
