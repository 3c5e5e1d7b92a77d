// V8 sizes its heap by the machine, and lets a source's dead pages pile up far past a small `memoryLimit`.
import { getHeapStatistics } from 'node:v8';

/** Memory is tight at this share of `memoryLimit`. The rest is for the page that the source makes next. */
const TIGHT_SHARE = 0.6;
/** Another collection is worthwhile once the heap has grown by this share of `memoryLimit`. */
const GROWTH_SHARE = 1 / 16;
/** A program that holds much data is slow to collect, so collections get one part in this many of the time. */
const TIME_SHARE_DIVISOR = 10;

let minHeldBytes = Infinity;
let nextCollectionMs = 0;

function heldBytes(): number {
  const { total_heap_size: heap, external_memory: external } = getHeapStatistics();
  return heap + external;
}

/** Unlike `gc()`, this needs no flag, and it shrinks the young generation too. It opens no port. */
async function collect(): Promise<void> {
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  try {
    await session.post('HeapProfiler.collectGarbage');
  } finally {
    session.disconnect();
  }
}

/** Collects garbage if memory is tight and the heap has grown. */
export async function collectIfTight(memoryLimit: number): Promise<void> {
  const started = performance.now();
  if (started < nextCollectionMs) return;
  const held = heldBytes();
  minHeldBytes = Math.min(minHeldBytes, held);
  if (held - minHeldBytes < memoryLimit * GROWTH_SHARE || process.memoryUsage.rss() < memoryLimit * TIGHT_SHARE) return;
  await collect();
  minHeldBytes = heldBytes();
  nextCollectionMs = started + (performance.now() - started) * TIME_SHARE_DIVISOR;
}
