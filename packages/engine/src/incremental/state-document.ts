// What a resource keeps between runs, as it is stored in `_mr_state`.
import {
  checkFormatVersion,
  parseJson,
  PipelineError,
  redact,
  type ResourceState,
  type WriteDisposition,
} from '@millrace/core';
import type { LineageMasks } from '../masking/resource-masks.js';
import { toJsonText } from '../normalize/values/json-text.js';
import { describeValue, toPlainValue } from '../normalize/values/plain-values.js';
import type { StoredCursorValue } from './ordered-value.js';

export const STATE_FORMAT_VERSION = 2;
const MAX_STATE_DEPTH = 100;

/** What a cursor must know beyond its value, so that no row loads twice. */
export interface CursorExtras {
  /** Transactions that were open may commit rows from this value on, so the next run starts there. */
  readonly lateFrom?: StoredCursorValue;
  /** With `lateFrom`: when a run first read the cursor's value, in milliseconds since 1970. */
  readonly reachedMs?: number;
  /** Under a `lag` or a `lateFrom`: from this value on, `_mr_seen` has every row that loaded. */
  readonly since?: StoredCursorValue;
  /** Rows up to this value have loaded without going into `_mr_seen`. */
  readonly unhashedUpTo?: StoredCursorValue;
  /** Rows with a null cursor have loaded without going into `_mr_seen`. */
  readonly hasUnhashedNulls?: true;
}

export interface StoredCursor {
  readonly path: string;
  readonly direction: 'asc' | 'desc';
  /** No row from before this value has loaded. Absent if the first run read from the beginning. */
  readonly initial?: StoredCursorValue;
  /** By scope, which is `''` for a resource. A transformer's are in `_mr_seen`, and only earlier states list them. */
  readonly values: Readonly<Record<string, StoredCursorValue>>;
  readonly extras?: Readonly<Record<string, CursorExtras>>;
  /** Rows have broken the promise of `rowOrder`. */
  readonly isUnordered?: true;
}

/** The values of a cursor that runs with an `endValue` have appended. `to` is exclusive. */
export interface BackfilledRange extends Pick<StoredCursor, 'path' | 'direction'> {
  readonly from?: StoredCursorValue;
  readonly to: StoredCursorValue;
  /** Rows with a null cursor may have loaded with them. */
  readonly hasNulls?: true;
}

/** How far one table has come in the rows of one resource or transformer. */
export interface StoredPosition {
  readonly cursor?: StoredCursor;
  /** Whether `_mr_seen` holds files that it has loaded. */
  readonly hasFiles?: true;
  readonly backfills?: readonly BackfilledRange[];
  /** The user's `ctx.state`. */
  readonly state: Record<string, unknown>;
}

/** How a resource's stored rows were written. */
export interface StoredWriteConfig {
  /** Absent where a function picks the table. */
  readonly table?: string;
  readonly disposition: WriteDisposition;
  /** The keys and markers that a `merge` or `scd2` went by. */
  readonly keys?: string;
  /** Whether a cursor picked them. */
  readonly hasCursor?: true;
  /** Whether they came from a change log. */
  readonly isChangeLog?: true;
  /** For a transformer: the first of its ancestors. */
  readonly unit?: string;
  /** What ties its rows to those of its ancestors, and the text that makes those links unique in the dataset. */
  readonly links?: string;
  readonly linkScope?: string;
  readonly masks?: LineageMasks;
  /** Some of its rows lack those links. */
  readonly hasUnlinkedRows?: true;
}

/** The position at the top is that of the resource's table in its own rows. */
export interface StateDocument extends StoredPosition {
  /** The root tables that the resource has written. */
  readonly tables: readonly string[];
  /** For a transformer: its table's position in the rows of each ancestor. */
  readonly ancestors?: Readonly<Record<string, StoredPosition>>;
  /** Absent in format version 1, and for a resource that has never loaded a table. */
  readonly writing?: StoredWriteConfig;
  /** Why the positions may lie past rows that never loaded. */
  readonly doubt?: string;
  /** The readers' `FileServices.notes`. */
  readonly notes?: Readonly<Record<string, string>>;
}

export const NO_POSITION: StoredPosition = { state: {} };

export const hasPosition = ({ cursor, hasFiles, state }: StoredPosition): boolean =>
  cursor !== undefined || hasFiles === true || Object.keys(state).length > 0;

/** Whether a resource's next run depends on what it has loaded before. */
export const isIncrementalState = (document: StateDocument): boolean =>
  hasPosition(document) || Object.values(document.ancestors ?? {}).some(hasPosition);

export function parseState(
  stored: Pick<ResourceState, 'resource' | 'state'> | undefined,
): StateDocument & { readonly formatVersion: number } {
  if (!stored) return { formatVersion: STATE_FORMAT_VERSION, tables: [], state: {} };
  const document = parseJson(stored.state) as StateDocument & { formatVersion: number };
  checkFormatVersion(`The state of "${stored.resource}"`, document.formatVersion, STATE_FORMAT_VERSION);
  return document;
}

/** Describes a value unless it is one that JSON gives back as it was. Its members are not looked at. */
function describeIfNotPlain(value: unknown): string | undefined {
  if (typeof value === 'object' && value !== null) {
    const prototype: unknown = Object.getPrototypeOf(value);
    // Under Jest, `structuredClone` gives objects of another realm, which has its own `Object.prototype`.
    const isPlain = Array.isArray(value) || prototype === null || Object.getPrototypeOf(prototype) === null;
    return isPlain ? undefined : `a ${value.constructor.name}`;
  }
  const isNonFinite = typeof value === 'number' && !Number.isFinite(value);
  const isPlain = typeof value !== 'function' && typeof value !== 'symbol' && !isNonFinite;
  return isPlain ? undefined : describeValue(toPlainValue(value));
}

/** A `Date` or a `Map` would come back as something else in the next run. */
function checkPlain(value: unknown, path: string, depth: number): void {
  const isContainer = typeof value === 'object' && value !== null;
  const found = isContainer && depth >= MAX_STATE_DEPTH ? 'a cycle' : describeIfNotPlain(value);
  if (found) {
    throw new PipelineError(
      'INVALID_SOURCE',
      `${path.slice(0, 100)} holds ${found}. ` +
        'State is JSON: keep strings, numbers, bigints, booleans, arrays and plain objects in it.',
    );
  }
  if (isContainer) for (const [key, member] of Object.entries(value)) checkPlain(member, `${path}.${key}`, depth + 1);
}

export function printState(document: StateDocument, formatVersion: number = STATE_FORMAT_VERSION): string {
  const { tables, cursor, hasFiles, backfills, notes, state, ancestors, writing, doubt } = document;
  for (const position of [document, ...Object.values(ancestors ?? {})]) checkPlain(position.state, 'ctx.state', 0);
  return printStateJson({
    formatVersion,
    tables,
    cursor,
    hasFiles,
    backfills,
    notes,
    state,
    ancestors,
    writing,
    doubt,
  });
}

/** Gives the JSON of a state or a part of one. It throws for what must not be stored. */
export function printStateJson(value: object): string {
  const text = toJsonText(value, MAX_STATE_DEPTH + 4, () => {
    throw new PipelineError(
      'INVALID_SOURCE',
      'The state holds text with half of a surrogate pair, which cannot be stored.',
    );
  });
  if (redact(text) !== text)
    throw new PipelineError(
      'INVALID_SOURCE',
      'The state holds the value of a secret, and is stored as plain text. Read the secret anew in each run.',
    );
  return text;
}
