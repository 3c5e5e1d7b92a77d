// V8 sizes its heap by the machine, and lets a source's dead pages pile up far past a small `memoryLimit`.
import { splitBudget, withSharedMemory, type Settings } from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import { collectAllObjects, collectYoungObjects, holdYoungRoom, measureHeap, shrinkHeap } from './heap.js';
import { closeTrimmer, trimAllNativeMemory, trimNativeMemory } from './native-memory.js';

/** Memory is tight at this share of `memoryLimit`. The rest is for the page that the source makes next. */
const TIGHT_SHARE = 0.6;
/** Past this share the budget matters more than the time. */
const URGENT_SHARE = 0.75;
/** Past this share the heap must also give back the room that it keeps for new objects. */
const CRITICAL_SHARE = 0.85;
/** Past this share the memory is the program's own, and a small heap would only slow it. */
const OWN_MEMORY_SHARE = 1.5;
/** A collection is worthwhile once memory has grown by this share of `memoryLimit`. */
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

interface Usage {
  /** What the heap and its buffers hold, without the room for new objects. */
  readonly heldBytes: number;
  readonly youngRoomBytes: number;
  readonly residentBytes: number;
  /**
   * How far the heap or the process has grown since the last full collection. The heap does not count what DuckDB's
   * results hold, though only a full collection frees them.
   */
  readonly grownBytes: number;
}

/** The lowest figures since the last full collection. */
let lowest = { heldBytes: Infinity, residentBytes: Infinity };
/** What the heap held before the last collection of young objects. Its buffers are freed a moment after that ends. */
let heldBeforeYoungBytes = 0;
/** What the heap holds when no resource is being extracted. */
let heldBetweenLoadsBytes = measureHeap().heldBytes;
let lastCollection = { startedMs: 0, durationMs: 0 };
let isShrinking = false;

function measureUsage(): Usage {
  const { heldBytes, youngRoomBytes } = measureHeap();
  const residentBytes = process.memoryUsage.rss();
  const oldResidentBytes = residentBytes - youngRoomBytes;
  lowest = {
    heldBytes: Math.min(lowest.heldBytes, heldBytes),
    residentBytes: Math.min(lowest.residentBytes, oldResidentBytes),
  };
  const grownBytes = Math.max(heldBytes - lowest.heldBytes, oldResidentBytes - lowest.residentBytes);
  return { heldBytes, youngRoomBytes, residentBytes, grownBytes };
}

function noteCollection(startedMs: number): void {
  lastCollection = { startedMs, durationMs: performance.now() - startedMs };
  lowest = { heldBytes: Infinity, residentBytes: Infinity };
  heldBeforeYoungBytes = 0;
  measureUsage();
}

function hasTimeToCollect(usedShare: number): boolean {
  // Far past the limit, the memory is the program's own, and no collection would bring it back.
  const divisor = usedShare >= URGENT_SHARE && usedShare <= 1 ? TIME_DIVISOR.urgent : TIME_DIVISOR.tight;
  return performance.now() >= lastCollection.startedMs + lastCollection.durationMs * divisor;
}

/** What native libraries hold for dead objects is freed in the event loop's next turn, and can then be given back. */
async function trimAfterCollection(): Promise<void> {
  await setImmediate();
  await trimNativeMemory(0);
}

function collectAll(): void {
  const startedMs = performance.now();
  collectAllObjects();
  noteCollection(startedMs);
}

async function collectThoroughly(): Promise<void> {
  const startedMs = performance.now();
  isShrinking = true;
  await shrinkHeap().finally(() => (isShrinking = false));
  noteCollection(startedMs);
}

/** Frees memory if it is tight, in the quickest way that is likely to help. */
export async function collectIfTight(memoryLimit: number): Promise<void> {
  const { heldBytes, youngRoomBytes, residentBytes, grownBytes } = measureUsage();
  const usedShare = residentBytes / memoryLimit;
  holdYoungRoom(usedShare >= TIGHT_SHARE && usedShare < OWN_MEMORY_SHARE);
  if (usedShare < TIGHT_SHARE || isShrinking) return;
  heldBeforeYoungBytes = Math.min(heldBeforeYoungBytes, heldBytes);
  const hasYoungGarbage =
    heldBytes - Math.max(lowest.heldBytes, heldBeforeYoungBytes) >= memoryLimit * GROWTH_SHARE.young;
  const mustShrink = usedShare >= CRITICAL_SHARE && youngRoomBytes >= memoryLimit * GROWTH_SHARE.all;
  const isDue = grownBytes >= memoryLimit * GROWTH_SHARE.all && hasTimeToCollect(usedShare);
  // Pages that outlive a collection of young objects look like young garbage each time, and would pile up.
  const mustCollectAll = isDue && usedShare >= CRITICAL_SHARE;
  if (mustShrink && hasTimeToCollect(usedShare)) {
    await collectThoroughly();
  } else if (hasYoungGarbage && !mustCollectAll) {
    heldBeforeYoungBytes = heldBytes;
    collectYoungObjects();
  } else if (isDue) {
    collectAll();
  }
  if (usedShare >= URGENT_SHARE) await trimNativeMemory(memoryLimit * GROWTH_SHARE.young);
}

/** Like `collectIfTight`, for long work that never gives the event loop a turn. */
export function collectIfTightSync(memoryLimit: number): void {
  const { residentBytes, grownBytes } = measureUsage();
  const usedShare = residentBytes / memoryLimit;
  if (usedShare >= TIGHT_SHARE && grownBytes >= memoryLimit * GROWTH_SHARE.all && hasTimeToCollect(usedShare))
    collectAll();
}

/** Call it before a step that copies data of this size. It collects if the data is large and memory is tight. */
export async function collectBeforeCopying(bytes: number, memoryLimit: number): Promise<void> {
  if (bytes < memoryLimit * LARGE_SHARE) return;
  const { residentBytes, youngRoomBytes, grownBytes } = measureUsage();
  const expectedShare = (residentBytes + bytes * COPIES_PER_STEP) / memoryLimit;
  if (expectedShare < URGENT_SHARE || lowest.heldBytes > memoryLimit * OWN_HEAP_SHARE) return;
  const mustShrink = expectedShare >= 1 && youngRoomBytes >= memoryLimit * GROWTH_SHARE.young;
  const hasGrown = grownBytes >= Math.min(bytes, memoryLimit * GROWTH_SHARE.young);
  if (mustShrink) await collectThoroughly();
  else if (hasGrown) collectAll();
  if (mustShrink || hasGrown) await trimAfterCollection();
  const leftBytes = process.memoryUsage.rss();
  const isStillShort = leftBytes >= memoryLimit * URGENT_SHARE && leftBytes + bytes * COPIES_PER_STEP >= memoryLimit;
  if (isStillShort) await trimAllNativeMemory();
}

/** DuckDB is about to take its share of the memory, so the extraction's garbage goes if there is too little left. */
export async function collectBeforeLoading(settings: Settings): Promise<void> {
  const { heldBytes, residentBytes, youngRoomBytes } = measureUsage();
  const usedShare = residentBytes / (settings.memoryLimit - splitBudget(settings).duckDB);
  // What a collection during the extraction found in use may be garbage by now.
  heldBetweenLoadsBytes = Math.min(heldBetweenLoadsBytes, heldBytes);
  const hasGarbage = heldBytes - heldBetweenLoadsBytes + youngRoomBytes >= settings.memoryLimit * GROWTH_SHARE.all;
  const isOwnHeap = lowest.heldBytes > settings.memoryLimit * OWN_HEAP_SHARE;
  if (usedShare < URGENT_SHARE || !hasGarbage || isOwnHeap) return;
  if (usedShare < CRITICAL_SHARE && !hasTimeToCollect(0)) return;
  await collectThoroughly();
  await trimAfterCollection();
  heldBetweenLoadsBytes = measureHeap().heldBytes;
}

/** Does a run's work on its share of the memory. Readers and destinations leave garbage too, so it is watched throughout. */
export async function withinMemory<Result>({ memoryLimit }: Settings, work: () => Promise<Result>): Promise<Result> {
  const timer = setInterval(() => void collectIfTight(memoryLimit).catch(() => {}), CHECK_INTERVAL_MS).unref();
  try {
    return await withSharedMemory(work);
  } finally {
    clearInterval(timer);
    holdYoungRoom(false);
    await closeTrimmer();
  }
}
