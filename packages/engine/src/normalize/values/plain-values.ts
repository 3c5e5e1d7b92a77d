// JavaScript values as data: what counts as an object, a list or a scalar.
import { areSpellings, LongFraction, type ErrorCode } from '@millrace/core';

/** Something wrong with one row. The writer adds the row's position, then fails the load or quarantines the row. */
export class RowProblem extends Error {
  constructor(
    message: string,
    readonly code: ErrorCode = 'BAD_ROW',
  ) {
    super(message);
  }
}

export type Fields = Record<string, unknown>;

/** Stands for a value that no column can hold. */
export class Unloadable {
  constructor(readonly description: string) {}
}

/**
 * A value as a plain object, an array, a scalar or `Unloadable`. Maps, sets and objects with `toJSON` keep their
 * content outside their own keys, where a walk would lose it.
 */
export function toPlainValue(value: unknown): unknown {
  if (typeof value === 'function' || typeof value === 'symbol') return new Unloadable(`a ${typeof value}`);
  if (typeof value !== 'object' || value === null || value.constructor === Object || Array.isArray(value)) return value;
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? new Unloadable('an invalid Date') : value;
  if (value instanceof Uint8Array || value instanceof LongFraction || value instanceof Unloadable) return value;
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (value instanceof Set || (ArrayBuffer.isView(value) && Symbol.iterator in value))
    return [...(value as Iterable<unknown>)];
  if (value instanceof Map) {
    const entries = [...(value as Map<unknown, unknown>)];
    return entries.every(([key]) => typeof key === 'string')
      ? Object.fromEntries(entries)
      : new Unloadable('a Map whose keys are not all strings');
  }
  if ('toJSON' in value && typeof value.toJSON === 'function') {
    const json = (value.toJSON as () => unknown)();
    if (json !== value) return toPlainValue(json);
  }
  const tag = Object.prototype.toString.call(value).slice(8, -1);
  return tag === 'Object' ? value : new Unloadable(`an object of the kind ${tag}`);
}

/** Whether a value that `toPlainValue` gave is an object with keys. */
export function isFields(value: unknown): value is Fields {
  if (typeof value !== 'object' || value === null) return false;
  if (value.constructor === Object) return true;
  return !(
    Array.isArray(value) ||
    value instanceof Date ||
    value instanceof Uint8Array ||
    value instanceof LongFraction ||
    value instanceof Unloadable
  );
}

export const isNull = (value: unknown): value is null | undefined => value === null || value === undefined;

function findMember(fields: Fields, key: string): unknown {
  if (Object.hasOwn(fields, key)) return fields[key];
  const spelling = key.includes('.') ? undefined : Object.keys(fields).find((other) => areSpellings(other, key));
  return spelling === undefined ? undefined : fields[spelling];
}

/**
 * The value at a dotted path, each step in any of its spellings. A key may itself hold a dot. Where the path meets
 * a list, `onList` gets the list and the rest of the path.
 */
export function valueAt(row: unknown, path: string, onList?: (items: unknown[], rest: string) => unknown): unknown {
  const fields = toPlainValue(row);
  if (Array.isArray(fields)) return onList?.(fields, path);
  if (!isFields(fields)) return path === 'value' ? fields : undefined;
  const whole = findMember(fields, path);
  if (whole !== undefined) return toPlainValue(whole);
  for (let dot = path.indexOf('.'); dot > 0; dot = path.indexOf('.', dot + 1)) {
    const inner = findMember(fields, path.slice(0, dot));
    if (typeof inner === 'object' && inner !== null) return valueAt(inner, path.slice(dot + 1), onList);
  }
  return undefined;
}

/** A short view of a value for a message. */
export function describeValue(value: unknown): string {
  if (value instanceof Unloadable) return value.description;
  if (value instanceof LongFraction) return value.text.slice(0, 60);
  if (value instanceof Date) return `the Date ${value.toISOString()}`;
  if (value instanceof Uint8Array) return 'binary data';
  if (typeof value === 'string') return JSON.stringify(value.length > 60 ? `${value.slice(0, 60)}…` : value);
  if (typeof value === 'object' && value !== null) return Array.isArray(value) ? 'a list' : 'an object';
  return String(value);
}
