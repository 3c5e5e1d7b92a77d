import type { Write } from '@millrace/core';
import { rootTable } from './columns.js';
import { joinWithAnd, matchRows, type WriteRows } from './matching.js';
import type { ScratchTables } from './scratch.js';

export interface MergeDecision {
  /** A table with the `_mr_id` of the incoming root rows to leave out. It is absent when there are none. */
  readonly skipped: string | undefined;
  /**
   * The root row with the alias `STORED_ROW` goes, with its children, if it meets any of these conditions. There is
   * exactly one, unless the dialect has an `anyOf` of its own.
   */
  readonly replaced: readonly string[];
}

/** Incoming rows replace the stored rows that they match, children included. Rows with a deleted key go too. */
export async function decideMerge(write: Write, scratch: ScratchTables, rows: WriteRows): Promise<MergeDecision> {
  const { dialect } = scratch.session;
  const { skipped, matches, isReplaceable } = await matchRows(write, scratch, rows, rows.stored(rootTable(write)));
  // A load without rows may come before its key has a column, and then has no key to match by.
  const alternatives = matches.length > 0 ? dialect.anyOf(matches) : ['false'];
  return {
    skipped: (await scratch.hasRows(skipped)) ? skipped : undefined,
    replaced: alternatives.map((isMatched) => joinWithAnd(isMatched, isReplaceable)),
  };
}
