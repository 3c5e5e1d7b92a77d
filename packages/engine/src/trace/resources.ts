import { FILE_DAY_TALLY, resourceSettings, type Settings, type TraceResource, type Unit } from '@millrace/core';
import type { Meter } from '../run/meter.js';

const MAX_FILE_DAYS = 400;

/** What a unit's readers counted, with the settings that applied to it. */
export function traceResource(
  unit: Unit,
  name: string,
  settings: Settings,
  { tallies, fallbacks }: Meter,
  largestPages: ReadonlyMap<string, number>,
): TraceResource {
  const { options } = unit.resource;
  const { pageSize, extractParallelism, fileMaxBytes, loaderFileSize } = resourceSettings(settings, options);
  const names = [unit.resource, ...unit.transformers].map((spec) => spec.name);
  const counts: Record<string, number> = {};
  const days = new Map<number, TraceResource['fileDays'][number]>();
  for (const [count, amount] of names.flatMap((each) => [...(tallies.get(each) ?? [])])) {
    const [kind, day] = count.split(':') as [string, string?];
    if (day === undefined) {
      counts[count] = (counts[count] ?? 0) + amount;
      continue;
    }
    const entry = days.get(Number(day)) ?? [Number(day), 0, 0];
    entry[kind === FILE_DAY_TALLY.bytes ? 1 : 2] += amount;
    days.set(entry[0], entry);
  }
  const ownFallbacks = names.flatMap((each) => fallbacks.get(each) ?? []);
  return {
    name,
    pageSize,
    extractParallelism,
    fileMaxBytes,
    loaderFileSize: loaderFileSize === Infinity ? undefined : loaderFileSize,
    commitEvery: options.incremental?.commitEvery,
    largestPageRows: Math.max(...names.map((each) => largestPages.get(each) ?? 0)),
    counts,
    fallbacks: ownFallbacks.length > 0 ? ownFallbacks : undefined,
    fileDays: [...days.values()].sort((a, b) => b[1] - a[1]).slice(0, MAX_FILE_DAYS),
  };
}
