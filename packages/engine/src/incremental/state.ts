// What a resource keeps between runs, as it is stored in `_mr_state`.
import { checkFormatVersion, parseJson, PipelineError, redact, type ResourceState } from '@millrace/core';
import { jsonText } from '../schema/json-text.js';
import { describeValue, plainOf } from '../schema/values.js';
import type { StoredValue } from './point.js';

const STATE_FORMAT_VERSION = 1;
const MAX_STATE_DEPTH = 100;

export interface StoredCursor {
  readonly path: string;
  readonly direction: 'asc' | 'desc';
  /** By scope: `''` for a resource, and the parent's key for a transformer. */
  readonly values: Readonly<Record<string, StoredValue>>;
}

export interface StateDocument {
  /** The root tables that the resource has written. */
  readonly tables: readonly string[];
  readonly cursor?: StoredCursor;
  /** Whether `_mr_seen` holds files that it has loaded. */
  readonly hasFiles?: true;
  /** The readers' `ReadContext.notes`. */
  readonly notes?: Readonly<Record<string, string>>;
  /** The user's `ctx.state`. */
  readonly state: Record<string, unknown>;
}

/** Whether a resource's next run depends on what it has loaded before. */
export const remembers = ({ cursor, hasFiles, state }: StateDocument): boolean =>
  cursor !== undefined || hasFiles === true || Object.keys(state).length > 0;

export function parseState(stored: Pick<ResourceState, 'resource' | 'state'> | undefined): StateDocument {
  if (!stored) return { tables: [], state: {} };
  const { formatVersion, ...document } = parseJson(stored.state) as StateDocument & { formatVersion: number };
  checkFormatVersion(`The state of "${stored.resource}"`, formatVersion, STATE_FORMAT_VERSION);
  return document;
}

/** A `Date` or a `Map` would come back as something else in the next run. */
function checkPlain(value: unknown, path: string, depth: number): void {
  const isContainer = typeof value === 'object' && value !== null;
  const isPlain = isContainer
    ? depth < MAX_STATE_DEPTH &&
      (Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value) as object | null))
    : typeof value !== 'function' && typeof value !== 'symbol' && (typeof value !== 'number' || Number.isFinite(value));
  if (!isPlain) {
    const found =
      depth < MAX_STATE_DEPTH
        ? isContainer
          ? `a ${value.constructor.name}`
          : describeValue(plainOf(value))
        : 'a cycle';
    throw new PipelineError(
      'INVALID_SOURCE',
      `${path.slice(0, 100)} holds ${found}. State is JSON: keep strings, numbers, bigints, booleans, arrays and plain objects in it.`,
    );
  }
  if (isContainer) for (const [key, member] of Object.entries(value)) checkPlain(member, `${path}.${key}`, depth + 1);
}

export function printState({ tables, cursor, hasFiles, notes, state }: StateDocument): string {
  checkPlain(state, 'ctx.state', 0);
  const text = jsonText(
    { formatVersion: STATE_FORMAT_VERSION, tables, cursor, hasFiles, notes, state },
    MAX_STATE_DEPTH + 2,
    () => {
      throw new PipelineError(
        'INVALID_SOURCE',
        'The state holds text with half of a surrogate pair, which cannot be stored.',
      );
    },
  );
  if (redact(text) !== text)
    throw new PipelineError(
      'INVALID_SOURCE',
      'The state holds the value of a secret, and is stored as plain text. Read the secret anew in each run.',
    );
  return text;
}
