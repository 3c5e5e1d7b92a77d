import type { Write } from '@millrace/core';
import { match, type Sides } from './matching.js';
import type { Scratch } from './scratch.js';

export interface MergeDecision {
  /** As in `Matching`. Absent when every incoming row is to be inserted. */
  readonly skipped: string | undefined;
  /** The root row `stored` goes, with its children, if it meets any of these. DuckDB's dialect gives exactly one. */
  readonly replaced: readonly string[];
}

/** Incoming rows replace, whole and with their children, the stored rows that they match. Rows with a deleted key go too. */
export async function decideMerge(write: Write, scratch: Scratch, sides: Sides): Promise<MergeDecision> {
  const { session } = scratch;
  const { skipped, matches, yields } = await match(write, scratch, sides, sides.stored(write.tables[0]!));
  const skipsAny = (await session.select(`SELECT 1 FROM ${skipped} LIMIT 1`)).length > 0;
  // A load without rows may come before its key has a column.
  const replaced =
    matches.length > 0 ? session.dialect.anyOf(matches).map((isMatched) => `${isMatched} AND ${yields}`) : ['false'];
  return { skipped: skipsAny ? skipped : undefined, replaced };
}
