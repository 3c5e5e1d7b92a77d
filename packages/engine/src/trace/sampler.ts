import type { Trace } from '@millrace/core';
import type { ScratchSpace } from '../run/scratch.js';

const INTERVAL_MS = 50;
/** Events may come by the thousand a second, and a reading takes several system calls. */
const MIN_GAP_MS = 40;
const MAX_SAMPLES = 300;
/** Measuring a folder of many files is slow, so the pause after it is this many times as long as it took. */
const STORAGE_PAUSE_FACTOR = 100;

type Sample = Trace['samples'][number];

export interface Peaks {
  peakMemoryBytes: number;
  peakStorageBytes: number;
}

const totalCpuSeconds = (usage: NodeJS.ResourceUsage): number => (usage.userCPUTime + usage.systemCPUTime) / 1e6;

/**
 * Samples the memory, disk and CPU of one run. It reads on a timer, and also at events, since a busy main thread holds
 * timers up.
 */
export class Sampler {
  /** The latest reading. */
  now: Sample = { at: 0, memoryBytes: 0, storageBytes: 0, cpuSeconds: 0 };
  samples: Sample[] = [];
  /** The peaks of each watcher are raised by every reading that is taken while it is in this set. */
  readonly watchers = new Set<Peaks>();
  private readonly started = performance.now();
  private readonly firstUsage = process.resourceUsage();
  private readonly timer = setInterval(() => this.tick(), INTERVAL_MS).unref();
  private maxRss = this.firstUsage.maxRSS;
  private slotSeconds = INTERVAL_MS / 1000;
  private scratch: ScratchSpace | undefined;
  private maxStorage = 0;
  private storageDue = 0;

  watchStorage(scratch: ScratchSpace): void {
    this.scratch = scratch;
    this.sample(true);
  }

  /** Takes a reading, unless the last one is very recent. */
  tick(): void {
    if (performance.now() - this.started >= this.now.at * 1000 + MIN_GAP_MS) this.sample();
  }

  /** Takes a reading. With `withStorage`, it measures the working folder even if that is not due. */
  sample(withStorage: boolean = false): Sample {
    const time = performance.now();
    const usage = process.resourceUsage();
    let { storageBytes } = this.now;
    if (this.scratch && (withStorage || time >= this.storageDue)) {
      storageBytes = this.scratch.measure();
      this.storageDue = time + Math.max(INTERVAL_MS / 2, (performance.now() - time) * STORAGE_PAUSE_FACTOR);
    }
    this.now = {
      at: (time - this.started) / 1000,
      memoryBytes: process.memoryUsage.rss(),
      storageBytes,
      cpuSeconds: totalCpuSeconds(usage) - totalCpuSeconds(this.firstUsage),
    };
    // A high-water mark that has risen since the last reading is a peak of this run, even if it has passed.
    const maxStorage = this.scratch?.peakBytes ?? 0;
    const peak = {
      ...this.now,
      memoryBytes: Math.max(this.now.memoryBytes, usage.maxRSS > this.maxRss ? usage.maxRSS * 1024 : 0),
      storageBytes: Math.max(storageBytes, maxStorage > this.maxStorage ? maxStorage : 0),
    };
    this.maxRss = usage.maxRSS;
    this.maxStorage = maxStorage;
    for (const watcher of this.watchers) {
      watcher.peakMemoryBytes = Math.max(watcher.peakMemoryBytes, peak.memoryBytes);
      watcher.peakStorageBytes = Math.max(watcher.peakStorageBytes, peak.storageBytes);
    }
    this.keep(peak);
    if (this.samples.length > MAX_SAMPLES) this.thinOut();
    return this.now;
  }

  stop(): Sample {
    clearInterval(this.timer);
    return this.sample();
  }

  /** Readings in one slot of time become one sample. */
  private keep(sample: Sample): void {
    const last = this.samples.at(-1);
    if (last && Math.floor(last.at / this.slotSeconds) === Math.floor(sample.at / this.slotSeconds)) {
      Object.assign(last, sample, {
        memoryBytes: Math.max(last.memoryBytes, sample.memoryBytes),
        storageBytes: Math.max(last.storageBytes, sample.storageBytes),
      });
    } else this.samples.push(sample);
  }

  /** Halves the number of samples, by doubling the time that each stands for. */
  private thinOut(): void {
    const { samples } = this;
    this.samples = [];
    this.slotSeconds *= 2;
    for (const sample of samples) this.keep(sample);
  }
}
