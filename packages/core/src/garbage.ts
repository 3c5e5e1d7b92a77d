// V8 sizes its heap by the machine, and lets a source's dead pages pile up far past a small `memoryLimit`.
import { setImmediate } from 'node:timers/promises';
import { getHeapStatistics } from 'node:v8';
import { withSharedMemory } from './budget.js';
import type { Settings } from './settings.js';

/** Memory is tight at this share of `memoryLimit`. The rest is for the page that the source makes next. */
const TIGHT_SHARE = 0.6;
/** Another collection is worthwhile once the heap has grown by this share of `memoryLimit`. */
const GROWTH_SHARE = 1 / 16;
/** A program that holds much data is slow to collect, so collections get one part in this many of the time. */
const TIME_SHARE_DIVISOR = 10;
/** Past this share of `memoryLimit` the budget matters more than the time, and collections get one part in this many. */
const URGENT = { share: 0.75, timeShareDivisor: 2 };
const CHECK_INTERVAL_MS = 25;
/** Data of this share of `memoryLimit` is large: a few copies of it may pass the limit between two checks. */
const LARGE_SHARE = 1 / 128;
/** One step of work on large data makes up to this many copies. */
const COPIES_PER_STEP = 4;
/** A heap that holds this share of `memoryLimit` after a collection is the program's own. */
const OWN_HEAP_SHARE = 1 / 2;

let minHeldBytes = Infinity;
let lastCollection = { startedMs: 0, durationMs: 0 };
let collecting: Promise<void> | undefined;

function heldBytes(): number {
  const { total_heap_size: heap, external_memory: external } = getHeapStatistics();
  return heap + external;
}

/** Unlike `gc()`, this needs no flag, and it shrinks the young generation too. It opens no port. */
async function collectNow(): Promise<void> {
  const startedMs = performance.now();
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  try {
    await session.post('HeapProfiler.collectGarbage');
  } finally {
    session.disconnect();
  }
  minHeldBytes = heldBytes();
  lastCollection = { startedMs, durationMs: performance.now() - startedMs };
}

/** Starts a collection, or joins the one under way. */
function collect(): Promise<void> {
  collecting ??= collectNow().finally(() => (collecting = undefined));
  return collecting;
}

/** Collects garbage if memory is tight and the heap has grown. */
export async function collectIfTight(memoryLimit: number): Promise<void> {
  const started = performance.now();
  const mayCollect = (divisor: number): boolean =>
    started >= lastCollection.startedMs + lastCollection.durationMs * divisor;
  if (collecting || !mayCollect(URGENT.timeShareDivisor)) return;
  const held = heldBytes();
  minHeldBytes = Math.min(minHeldBytes, held);
  if (held - minHeldBytes < memoryLimit * GROWTH_SHARE) return;
  const usedShare = process.memoryUsage.rss() / memoryLimit;
  // Far past the limit, the memory is the program's own, and no collection would bring it back.
  const isUrgent = usedShare >= URGENT.share && usedShare <= 1;
  if (usedShare < TIGHT_SHARE || !(isUrgent || mayCollect(TIME_SHARE_DIVISOR))) return;
  await collect();
}

/** Call it before a step that copies data of this size. If the data is large and memory is tight, it waits for a collection. */
export async function collectBeforeCopying(bytes: number, memoryLimit: number): Promise<void> {
  if (bytes < memoryLimit * LARGE_SHARE) return;
  minHeldBytes = Math.min(minHeldBytes, heldBytes());
  const hasRoom = process.memoryUsage.rss() + bytes * COPIES_PER_STEP < memoryLimit * URGENT.share;
  if (hasRoom || minHeldBytes > memoryLimit * OWN_HEAP_SHARE) return;
  await collect();
  // What native libraries hold for the dead objects is freed in the event loop's next turn.
  await setImmediate();
}

/** Does a run's work on its share of the memory. Readers and destinations leave garbage too, so it is watched throughout. */
export async function withinMemory<Result>({ memoryLimit }: Settings, work: () => Promise<Result>): Promise<Result> {
  const timer = setInterval(() => void collectIfTight(memoryLimit).catch(() => {}), CHECK_INTERVAL_MS).unref();
  try {
    return await withSharedMemory(work);
  } finally {
    clearInterval(timer);
  }
}
