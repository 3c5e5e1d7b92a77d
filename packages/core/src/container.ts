// The limits of the container that the process runs in, from Linux's control groups.
import { readFileSync } from 'node:fs';
import { availableParallelism, totalmem } from 'node:os';

export interface Container {
  /** In cores, possibly a fraction. */
  readonly cpuQuota: number | undefined;
  readonly memoryBytes: number | undefined;
}

/** Reads the first of these cgroup files that exists. Callers name version 2's file, and then version 1's. */
export function readControlFile(...names: string[]): string | undefined {
  const root = process.env.MILLRACE_CGROUP_ROOT ?? '/sys/fs/cgroup';
  for (const name of names) {
    try {
      return readFileSync(`${root}/${name}`, 'utf8');
    } catch {
      continue;
    }
  }
  return undefined;
}

/** Returns the value if it is a real limit. A cgroup writes "no limit" as `max`, as -1 or as a huge number. */
const limitBelow = (value: number, max: number): number | undefined => (value > 0 && value < max ? value : undefined);

export function readContainer(): Container {
  const cpuMax =
    readControlFile('cpu.max') ??
    `${readControlFile('cpu/cpu.cfs_quota_us')} ${readControlFile('cpu/cpu.cfs_period_us')}`;
  const [quota, period] = cpuMax.split(/\s+/);
  const memory = [
    Number(readControlFile('memory.max', 'memory/memory.limit_in_bytes')),
    process.constrainedMemory() ?? 0,
  ];
  return {
    cpuQuota: limitBelow(Number(quota) / Number(period), availableParallelism()),
    memoryBytes: limitBelow(Math.min(...memory.filter((bytes) => bytes > 0)), totalmem()),
  };
}

export interface Throttling {
  /** The scheduler's periods, 100 ms each by default, in which the container had work. */
  readonly periods: number;
  /** The periods in which the container used up its quota and had to wait. */
  readonly throttledPeriods: number;
}

/** Reads the counts since the container started. Both are 0 without a quota. */
export function readThrottling(): Throttling {
  const stat = readControlFile('cpu.stat', 'cpu/cpu.stat') ?? '';
  const count = (line: RegExp): number => Number(line.exec(stat)?.[1] ?? 0);
  return { periods: count(/^nr_periods (\d+)/m), throttledPeriods: count(/^nr_throttled (\d+)/m) };
}
