// Turns a quarantined row back into one that a resource could have given.
import { errorMessage, keepFraction, parseJson, PipelineError, type ReplayOptions } from '@millrace/core';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import { isFields, valueAt } from '../normalize/values/plain-values.js';
import { findVersionKey } from './later-loads.js';
import { adviseRereading } from './replay-rules.js';
import { hasStandIn, identifyMasks, printBadRow, toNotesScope, type RowNotes } from './row-text.js';
import type { StoredBadRow } from './stored-quarantine.js';

export interface FixedRow {
  readonly stored: StoredBadRow;
  readonly row: unknown;
  /** Whether its cursor and its version are as the source gave them. */
  readonly hasOwnCursor: boolean;
  readonly hasOwnVersion: boolean;
}

const print = (value: unknown): string => printBadRow(value).text;

async function callFix(fix: NonNullable<ReplayOptions['fix']>, { row, ...entry }: StoredBadRow): Promise<unknown> {
  try {
    return await fix(parseJson(row, keepFraction), entry);
  } catch (cause) {
    throw new PipelineError('SOURCE_FAILED', `"fix" threw for ${entry.position}: ${errorMessage(cause)}`, { cause });
  }
}

/** Gives the row to load, or says why there is none. */
export async function fixRow(
  stored: StoredBadRow,
  resource: RunningResource,
  fix: ReplayOptions['fix'],
): Promise<FixedRow | string> {
  const { plan, spec, masker, incrementalState } = resource;
  const advice = adviseRereading(spec.name);
  if (stored.row === 'null') return `The quarantine does not have its values. ${advice}`;
  const notes = JSON.parse(incrementalState.badRows.get(toNotesScope(stored.row))[0] ?? '{}') as RowNotes;
  if (notes.masks !== identifyMasks(spec.options.mask))
    return `It was not quarantined under the masks that the resource has now. ${advice}`;

  const original = parseJson(stored.row, keepFraction);
  const row = fix ? await callFix(fix, stored) : original;
  if (row === undefined) return '"fix" gave no row for it.';
  const printed = printBadRow(row);
  if (!isFields(row) || (notes.isUnread && printed.text === stored.row))
    return 'It could not be read as a row. Give a "fix" that makes of it the row that the resource would give.';
  if (hasStandIn(printed, notes.standIns ?? []))
    return 'It has text in place of a value that JSON cannot hold, such as bytes or NaN. Give a "fix" that restores it.';
  const maskedValues = new Set(masker?.listMaskedValues(original).map(print));
  if (masker?.listMaskedValues(row).some((value) => !maskedValues.has(print(value))))
    return `"fix" has changed a masked value, which would load unmasked. Leave it as it is, or make it null.`;

  const isOwn = (path: string | undefined): boolean =>
    path === undefined || print(valueAt(row, path)) === print(valueAt(original, path));
  return {
    stored,
    row,
    hasOwnCursor: isOwn(spec.options.incremental?.cursor),
    hasOwnVersion: isOwn(findVersionKey(plan)?.path),
  };
}
