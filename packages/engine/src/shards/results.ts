import { createHash } from 'node:crypto';
import type { Ref, ShardResult, ShardWrite, SharedStorage } from './documents.js';

const RESULTS_AT_ONCE = 64;

/** Reads the results of all a unit's shards. Most of each is a schema that the others repeat, and only one copy of that is kept. */
export async function readResults(
  refs: readonly Ref<ShardResult>[],
  shelf: Pick<SharedStorage, 'getEach'>,
): Promise<ShardResult[]> {
  const copies = new Map<string, object>();
  function shared<Value extends object>(value: Value): Value {
    const hash = createHash('sha256').update(JSON.stringify(value)).digest('base64');
    return (copies.get(hash) ?? copies.set(hash, value).get(hash)) as Value;
  }
  const lean = (write: ShardWrite): ShardWrite => ({
    ...write,
    schema: shared(write.schema),
    grown: write.grown && shared(write.grown),
    parts: write.parts.map((parts) => parts.map((part) => ({ ...part, columns: shared(part.columns) }))),
  });
  const results: ShardResult[] = [];
  for (let first = 0; first < refs.length; first += RESULTS_AT_ONCE) {
    for (const result of await shelf.getEach(refs.slice(first, first + RESULTS_AT_ONCE)))
      results.push({ ...result, writes: result.writes.map(lean) });
  }
  return results;
}
