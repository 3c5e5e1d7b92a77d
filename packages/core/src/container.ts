// The limits of the container that the process runs in, from Linux's control groups.
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, totalmem } from 'node:os';

export interface Container {
  /** In cores, possibly a fraction. */
  readonly cpuQuota: number | undefined;
  readonly memoryBytes: number | undefined;
}

/** Each line is `id:controllers:path`. Version 2 names no controllers. */
const MEMBERSHIP_FILE = '/proc/self/cgroup';

function readText(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/**
 * Gives the folders of the process's group and of all those above it, innermost first, since the limits of each apply.
 * `controller` is that of version 1. In a container, only the root of each tree may exist.
 */
function listGroups(controller: 'cpu' | 'memory', membershipFile: string): string[] {
  const root = process.env.MILLRACE_CGROUP_ROOT ?? '/sys/fs/cgroup';
  const memberships = [...readText(membershipFile).matchAll(/^\d+:([^:]*):(.*)$/gm)];
  return ['', controller].flatMap((tree) => {
    const [, , path = ''] = memberships.find(([, controllers = '']) => controllers.split(',').includes(tree)) ?? [];
    const names = path.split('/').filter((name) => name !== '');
    const paths = names.includes('..') ? [] : names.map((_, index) => names.slice(0, index + 1).join('/'));
    return ['', ...paths].map((group) => `${root}/${tree}/${group}`).reverse();
  });
}

/** A cgroup writes "no limit" as `max`, as -1 or as a huge number. */
const lowestLimit = (values: readonly number[]): number => Math.min(...values.filter((value) => value > 0));

function readQuota(group: string): number {
  const [quota, period] = (
    readText(`${group}/cpu.max`) || `${readText(`${group}/cpu.cfs_quota_us`)} ${readText(`${group}/cpu.cfs_period_us`)}`
  ).split(/\s+/);
  return Number(quota) / Number(period);
}

/** Version 1 also states the lowest limit of the groups above, even where those cannot be seen. */
function readMemoryLimits(group: string): number[] {
  const inherited = /^hierarchical_memory_limit (\d+)/m.exec(readText(`${group}/memory.stat`))?.[1];
  return [readText(`${group}/memory.max`), readText(`${group}/memory.limit_in_bytes`), inherited].map(Number);
}

/** From Node 22 on, `availableParallelism` is at most the quota rounded down, so it cannot tell alone. */
function isBelowCores(quota: number): boolean {
  const usable = availableParallelism();
  return quota < usable || (quota < usable + 1 && quota < cpus().length);
}

export function readContainer(membershipFile: string = MEMBERSHIP_FILE): Container {
  const quota = lowestLimit(listGroups('cpu', membershipFile).map(readQuota));
  const memoryLimits = listGroups('memory', membershipFile).flatMap(readMemoryLimits);
  const memory = lowestLimit([...memoryLimits, process.constrainedMemory() ?? 0]);
  return {
    cpuQuota: isBelowCores(quota) ? quota : undefined,
    memoryBytes: memory < totalmem() ? memory : undefined,
  };
}

export interface Throttling {
  /** The scheduler's periods, 100 ms each by default, in which the container had work. */
  readonly periods: number;
  /** The periods in which the container used up its quota and had to wait. */
  readonly throttledPeriods: number;
}

/** Reads the counts of the group with the lowest quota, since it started. Both are 0 without a quota. */
export function readThrottling(membershipFile: string = MEMBERSHIP_FILE): Throttling {
  const groups = listGroups('cpu', membershipFile);
  const quotas = groups.map(readQuota);
  const limited = groups[quotas.indexOf(lowestLimit(quotas))];
  const stat = limited === undefined ? '' : readText(`${limited}/cpu.stat`);
  const count = (line: RegExp): number => Number(line.exec(stat)?.[1] ?? 0);
  return { periods: count(/^nr_periods (\d+)/m), throttledPeriods: count(/^nr_throttled (\d+)/m) };
}
