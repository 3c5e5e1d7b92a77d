// Measures V8's heap, and has V8 collect it. The collections are in the order of their cost.
import { getHeapSpaceStatistics, getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

type Collector = (options?: { type: 'minor' }) => void;

let collector: Collector | undefined;

/** V8 gives `gc()` only to a context that is made under this flag. The program's own globals stay as they are. */
function getCollector(): Collector {
  if (collector) return collector;
  if (!globalThis.gc) setFlagsFromString('--expose-gc');
  collector = runInNewContext('gc') as Collector;
  if (!globalThis.gc) setFlagsFromString('--no-expose-gc');
  return collector;
}

/** The room for new objects is apart, since it has a limit of its own, and only `shrinkHeap` gives it back. */
export function measureHeap(): { heldBytes: number; youngRoomBytes: number } {
  const { total_physical_size: heapBytes, external_memory: bufferBytes } = getHeapStatistics();
  const young = getHeapSpaceStatistics().find(({ space_name: name }) => name === 'new_space');
  const youngRoomBytes = young?.physical_space_size ?? 0;
  return { heldBytes: heapBytes + bufferBytes - youngRoomBytes, youngRoomBytes };
}

let isYoungRoomHeld = false;

/** Stops the room for new objects from growing, or lets it again. V8 reads the flag each time that it would grow. */
export function holdYoungRoom(isHeld: boolean): void {
  if (isHeld !== isYoungRoomHeld) setFlagsFromString(`--semi-space-growth-factor=${isHeld ? 1 : 2}`);
  isYoungRoomHeld = isHeld;
}

export const collectYoungObjects = (): void => getCollector()({ type: 'minor' });

export const collectAllObjects = (): void => getCollector()();

/** It takes several times as long as a full collection, and discards compiled code. It opens no port. */
export async function shrinkHeap(): Promise<void> {
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  try {
    await session.post('HeapProfiler.collectGarbage');
  } finally {
    session.disconnect();
  }
}
