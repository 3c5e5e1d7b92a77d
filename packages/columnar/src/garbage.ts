// V8 sizes its heap by the machine, and lets a source's dead pages pile up far past a small `memoryLimit`.
import { withSharedMemory, type Settings } from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import { getHeapSpaceStatistics, getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { closeTrimmer, trimNativeMemory } from './native-memory.js';

/** Memory is tight at this share of `memoryLimit`. The rest is for the page that the source makes next. */
const TIGHT_SHARE = 0.6;
/** Past this share the budget matters more than the time. */
const URGENT_SHARE = 0.75;
/** Past this share the heap must also give back the room that it keeps for new objects. */
const CRITICAL_SHARE = 0.85;
/** A collection is worthwhile once the heap has grown by this share of `memoryLimit`. */
const GROWTH_SHARE = { young: 1 / 32, all: 1 / 16 };
/** A program that holds much data is slow to collect, so full collections get one part in this many of the time. */
const TIME_DIVISOR = { tight: 10, urgent: 2 };
const CHECK_INTERVAL_MS = 25;
/** Data of this share of `memoryLimit` is large: a few copies of it may pass the limit between two checks. */
const LARGE_SHARE = 1 / 128;
/** One step of work on large data makes up to this many copies. */
const COPIES_PER_STEP = 4;
/** A heap that holds this share of `memoryLimit` after a collection is the program's own. */
const OWN_HEAP_SHARE = 1 / 2;

type Collector = (options?: { type: 'minor' }) => void;

let collector: Collector | undefined;
/** The least that the heap has held since the last full collection. */
let minHeldBytes = Infinity;
/** What it held before the last collection of young objects. Buffers are freed a moment after that ends. */
let heldBeforeYoungBytes = 0;
let lastCollection = { startedMs: 0, durationMs: 0 };
let shrinking: Promise<void> | undefined;

/** V8 gives `gc()` only to a context that is made under this flag. The program's own globals stay as they are. */
function getCollector(): Collector {
  if (collector) return collector;
  if (!globalThis.gc) setFlagsFromString('--expose-gc');
  collector = runInNewContext('gc') as Collector;
  if (!globalThis.gc) setFlagsFromString('--no-expose-gc');
  return collector;
}

const measureYoungRoom = (): number =>
  getHeapSpaceStatistics().find(({ space_name: name }) => name === 'new_space')?.physical_space_size ?? 0;

/** It leaves out the room for new objects, which has a limit of its own, and which only `shrinkHeap` gives back. */
function measureHeld(): number {
  const { total_physical_size: heap, external_memory: external } = getHeapStatistics();
  const held = heap + external - measureYoungRoom();
  minHeldBytes = Math.min(minHeldBytes, held);
  return held;
}

function noteCollection(startedMs: number): void {
  minHeldBytes = Infinity;
  heldBeforeYoungBytes = 0;
  measureHeld();
  lastCollection = { startedMs, durationMs: performance.now() - startedMs };
}

function collectAll(): void {
  const startedMs = performance.now();
  getCollector()();
  noteCollection(startedMs);
}

/** The most thorough collection. It takes several times as long, and discards compiled code. It opens no port. */
async function shrinkHeap(): Promise<void> {
  const startedMs = performance.now();
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  try {
    await session.post('HeapProfiler.collectGarbage');
  } finally {
    session.disconnect();
  }
  noteCollection(startedMs);
}

function hasTimeToCollect(usedShare: number): boolean {
  // Far past the limit, the memory is the program's own, and no collection would bring it back.
  const divisor = usedShare >= URGENT_SHARE && usedShare <= 1 ? TIME_DIVISOR.urgent : TIME_DIVISOR.tight;
  return performance.now() >= lastCollection.startedMs + lastCollection.durationMs * divisor;
}

/** Collects garbage if memory is tight, in the quickest way that is likely to help. */
export async function collectIfTight(memoryLimit: number): Promise<void> {
  const held = measureHeld();
  const grownShare = (held - minHeldBytes) / memoryLimit;
  const usedShare = process.memoryUsage.rss() / memoryLimit;
  if (usedShare < TIGHT_SHARE || shrinking) return;
  const trimming = usedShare >= URGENT_SHARE ? trimNativeMemory(memoryLimit * GROWTH_SHARE.young) : undefined;
  const hasYoungRoom = measureYoungRoom() >= memoryLimit * GROWTH_SHARE.all;
  if (usedShare >= CRITICAL_SHARE && usedShare <= 1 && hasYoungRoom && hasTimeToCollect(usedShare)) {
    shrinking = shrinkHeap().finally(() => (shrinking = undefined));
    return shrinking;
  }
  heldBeforeYoungBytes = Math.min(heldBeforeYoungBytes, held);
  if (held - Math.max(minHeldBytes, heldBeforeYoungBytes) >= memoryLimit * GROWTH_SHARE.young) {
    heldBeforeYoungBytes = held;
    getCollector()({ type: 'minor' });
  } else if (grownShare >= GROWTH_SHARE.all && hasTimeToCollect(usedShare)) {
    collectAll();
  }
  await trimming;
}

/** Call it before a step that copies data of this size. It collects if the data is large and memory is tight. */
export async function collectBeforeCopying(bytes: number, memoryLimit: number): Promise<void> {
  if (bytes < memoryLimit * LARGE_SHARE) return;
  const hasRoom = process.memoryUsage.rss() + bytes * COPIES_PER_STEP < memoryLimit * URGENT_SHARE;
  const hasGarbage = measureHeld() - minHeldBytes >= bytes;
  if (hasRoom || !hasGarbage || minHeldBytes > memoryLimit * OWN_HEAP_SHARE) return;
  collectAll();
  // What native libraries hold for the dead objects is freed in the event loop's next turn.
  await setImmediate();
  await trimNativeMemory(bytes);
}

/** Does a run's work on its share of the memory. Readers and destinations leave garbage too, so it is watched throughout. */
export async function withinMemory<Result>({ memoryLimit }: Settings, work: () => Promise<Result>): Promise<Result> {
  const timer = setInterval(() => void collectIfTight(memoryLimit).catch(() => {}), CHECK_INTERVAL_MS).unref();
  try {
    return await withSharedMemory(work);
  } finally {
    clearInterval(timer);
    await closeTrimmer();
  }
}
