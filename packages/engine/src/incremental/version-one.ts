// Format version 1 kept one position for a resource and all its transformers, and less about each cursor.
import { looksLikeTime, readSpelledTime, readTemporal, type ResourceOptions } from '@millrace/core';
import { CursorOrder } from './cursor-order.js';
import { toOrderedValue, type StoredCursorValue } from './ordered-value.js';
import type { CursorExtras, StoredCursor, StoredPosition } from './state-document.js';

/** A time without a zone may be this far ahead of UTC and still be no mistake. */
const ZONE_LEAD_MS = 86_400_000;

/** Version 1 hashed only the rows that `append` loaded at the boundary. */
export function upgradePosition(
  { cursor, hasFiles, state }: StoredPosition,
  hasHashes: (scope: string) => boolean,
  { incremental }: ResourceOptions,
): StoredPosition {
  if (!cursor) return { hasFiles, state };
  const hasUnhashedNulls = incremental?.onNull === 'include' || undefined;
  const extras = Object.entries(cursor.values).flatMap(([scope, value]): [string, CursorExtras][] => {
    const unhashedUpTo = hasHashes(scope) ? undefined : value;
    return unhashedUpTo !== undefined || hasUnhashedNulls ? [[scope, { unhashedUpTo, hasUnhashedNulls }]] : [];
  });
  // Version 1 did not say where the first run began. The options of a backfill say nothing of that either.
  const initial = incremental?.endValue === undefined ? toOrderedValue(incremental?.initialValue)?.value : undefined;
  const upgraded = { ...cursor, initial, extras: extras.length > 0 ? Object.fromEntries(extras) : undefined };
  return { cursor: upgraded, hasFiles, state };
}

const wasComparedAsText = (value: StoredCursorValue): boolean =>
  typeof value === 'string' &&
  !readTemporal(value.replace(/(\.\d{6})\d+/, '$1')) &&
  (readSpelledTime(value) !== undefined || looksLikeTime(value));

/** Why a cursor of version 1 may have passed rows that it never loaded. */
export function doubtAbout(
  cursor: StoredCursor | undefined,
  options: ResourceOptions,
  nowMs: number,
): string | undefined {
  if (!cursor || cursor.path !== options.incremental?.cursor) return undefined;
  const order = new CursorOrder(cursor.path, options, nowMs + ZONE_LEAD_MS);
  for (const value of Object.values(cursor.values)) {
    const ordered = toOrderedValue(value);
    const quoted = JSON.stringify(String(value));
    const problem = `an earlier version of Millrace moved the cursor "${cursor.path}" to ${quoted}`;
    if (wasComparedAsText(value)) return `${problem}, comparing times as text`;
    if (ordered && order.isFuture(ordered)) return `${problem}, which is in the future`;
  }
  return undefined;
}
