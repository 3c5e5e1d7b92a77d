import type { Trace } from '@millrace/core';

const MIB = 2 ** 20;
const STEP_BYTES = 64 * MIB;
const HEADROOM = 1.25;
/** The default `memoryLimit` is this share of the container's. */
const MEMORY_SHARE = 0.75;
const MIN_MEMORY_LIMIT = 256 * MIB;
/** The CPU use of a shorter stage is a burst that need not be paid for. */
const SUSTAINED_SECONDS = 1;

const roundUp = (value: number, step: number): number => Math.max(1, Math.ceil(value / step)) * step;

/** Works out the CPU, memory and disk that a container needs to repeat this run, with headroom. */
export function recommendPod(trace: Omit<Trace, 'pod'>): Trace['pod'] {
  const sustained = [trace, ...trace.spans.filter(({ seconds }) => seconds >= SUSTAINED_SECONDS)];
  const used = Math.max(...sustained.map(({ cpuSeconds, seconds }) => cpuSeconds / seconds));
  const { cpuQuota = 0, periods = 0, throttledPeriods = 0 } = trace.container ?? {};
  // What a throttled run used says little about what it wanted.
  const wanted = throttledPeriods > 0 ? cpuQuota * (1 + throttledPeriods / periods) : 0;
  return {
    cpu: roundUp(Math.max(used * HEADROOM, wanted), 0.5),
    memoryBytes: roundUp(Math.max(trace.peakMemoryBytes * HEADROOM, MIN_MEMORY_LIMIT) / MEMORY_SHARE, STEP_BYTES),
    storageBytes: roundUp(trace.peakStorageBytes * HEADROOM, STEP_BYTES),
  };
}
