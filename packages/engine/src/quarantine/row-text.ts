// A bad row as the quarantine keeps it, and what a replay must know about that text. Those notes are kept in
// `_mr_seen`, among the hashes of the bad rows.
import type { Masks } from '@millrace/core';
import { hashText } from '../incremental/row-hash.js';
import type { SeenSection } from '../incremental/seen.js';
import { toStoredMasks } from '../masking/mask-changes.js';
import { toJsonText } from '../normalize/values/json-text.js';

/** How many levels of a bad row the quarantine keeps. */
const MAX_KEPT_DEPTH = 1000;
const JSON_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/g;

export interface PrintedRow {
  readonly text: string;
  /** The hashes of the strings in it that stand for something else, such as bytes. */
  readonly standIns: ReadonlySet<string>;
}

export interface RowNotes {
  /** Identifies the masks that the row came through. */
  readonly masks?: string;
  readonly standIns?: readonly string[];
  /** A reader refused the row, so the steps after that reader have not seen it. */
  readonly isUnread?: true;
}

/** What JSON cannot hold is described in brackets. */
export function printBadRow(row: unknown): PrintedRow {
  const standIns = new Set<string>();
  const text = toJsonText(
    row,
    MAX_KEPT_DEPTH,
    (problem) => `[${problem === 'too deep' ? problem : problem.description}]`,
    (literal) => standIns.add(hashText(literal)),
  );
  return { text, standIns };
}

/** Whether a row still has one of these stand-ins as plain text. */
export function hasStandIn({ text, standIns: own }: PrintedRow, standIns: readonly string[]): boolean {
  const wanted = new Set(standIns.filter((hash) => !own.has(hash)));
  return wanted.size > 0 && (text.match(JSON_STRING) ?? []).some((literal) => wanted.has(hashText(literal)));
}

export function identifyMasks(masks: Masks | undefined): string | undefined {
  const stored = toStoredMasks(masks);
  return stored && hashText(JSON.stringify(stored));
}

/** The scope that says how many copies of a row from one origin were quarantined. */
export const toCopiesScope = (origin: string, text: string): string => hashText(`${origin} ${text}`);

/** Notes that a resource's row has left the quarantine, so that a run which meets it again quarantines it again. */
export function forgetBadRow(badRows: SeenSection, position: string, text: string): void {
  for (const origin of ['', ` ${position}`]) {
    const scope = toCopiesScope(origin, text);
    const copies = Number(badRows.get(scope)[0] ?? 0);
    badRows.set(scope, copies > 1 ? [String(copies - 1)] : []);
  }
}

export const toNotesScope = (text: string): string => `notes ${hashText(text)}`;
