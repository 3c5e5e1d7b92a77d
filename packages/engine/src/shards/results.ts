// Reads the results of a unit's shards for a distributed run's `commit` step, in bounded memory.
import { createHash } from 'node:crypto';
import type { Ref, ShardResult, ShardWrite, SharedStorage } from './documents.js';

const RESULTS_AT_ONCE = 64;

/** Reads the results in order. Most of each is a schema that the others repeat, so equal ones share one object. */
export async function readResults(
  refs: readonly Ref<ShardResult>[],
  storage: Pick<SharedStorage, 'getEach'>,
): Promise<ShardResult[]> {
  const copies = new Map<string, object>();
  function intern<Value extends object>(value: Value): Value {
    const hash = createHash('sha256').update(JSON.stringify(value)).digest('base64');
    if (!copies.has(hash)) copies.set(hash, value);
    return copies.get(hash) as Value;
  }
  const internSchemas = (write: ShardWrite): ShardWrite => ({
    ...write,
    schema: intern(write.schema),
    grown: write.grown && intern(write.grown),
    parts: write.parts.map((parts) => parts.map((part) => ({ ...part, columns: intern(part.columns) }))),
  });
  const results: ShardResult[] = [];
  for (let first = 0; first < refs.length; first += RESULTS_AT_ONCE) {
    for (const result of await storage.getEach(refs.slice(first, first + RESULTS_AT_ONCE)))
      results.push({ ...result, writes: result.writes.map(internSchemas) });
  }
  return results;
}
