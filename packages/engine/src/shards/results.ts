// Reads the results of a unit's shards for a distributed run's `commit` step, in bounded memory.
import { createHash } from 'node:crypto';
import { measureScopes } from '../incremental/seen.js';
import type { Ref, ShardResult, ShardWrite, SharedStorage } from './documents.js';

const RESULTS_AT_ONCE = 64;

/** Counts the characters of what a shard has for `_mr_seen`. */
function measureEntries({ portion }: ShardResult): number {
  const scopes = portion?.resources.flatMap(({ seen }) => seen) ?? [];
  return measureScopes(scopes) + measureScopes(portion?.cursors.flatMap(({ rows }) => rows) ?? []);
}

/**
 * Reads the results in order. Most of each is a schema that the others repeat, so equal ones share one object. Gives
 * `undefined` if their entries have more characters than `maxEntriesLength`.
 */
export async function readResults(
  refs: readonly Ref<ShardResult>[],
  storage: Pick<SharedStorage, 'getEach'>,
  maxEntriesLength: number,
): Promise<ShardResult[] | undefined> {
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
  let entriesLength = 0;
  for (let first = 0; first < refs.length; first += RESULTS_AT_ONCE) {
    for (const result of await storage.getEach(refs.slice(first, first + RESULTS_AT_ONCE))) {
      results.push({ ...result, writes: result.writes.map(internSchemas) });
      entriesLength += measureEntries(result);
    }
    if (entriesLength > maxEntriesLength) return undefined;
  }
  return results;
}
