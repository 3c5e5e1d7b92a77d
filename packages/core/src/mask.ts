// The `mask` option: what a mask is, and which other options it goes with. The engine's `masking/` applies it.
import { createHmac } from 'node:crypto';
import { PipelineError } from './errors.js';
import { LongFraction } from './json.js';
import type { KeyOf } from './keys.js';
import { identifyFunction, withVersion } from './mask-identity.js';
import { areSpellings, normalizeName } from './names.js';
import type { ResourceOptions } from './options.js';
import { formatMoment } from './time-text.js';

/** What loads in place of a key's values: `hashed(secret)`, `null`, or a function of each value that is not null. */
export type Mask<Value = unknown> = null | { mask(value: Value): unknown }['mask'];

/** Masks by source key. A dotted path reaches into objects and lists. */
export type Masks<Row = unknown> = {
  readonly [Key in KeyOf<Row>]?: Mask<Key extends keyof Row ? NonNullable<Row[Key]> : unknown>;
};

export type MaskKind = 'hashed' | 'null' | 'function';

/** On a function from `hashed`: text that tells its secret from another, and does not give it away. */
const SECRET_ID = Symbol.for('millrace.maskSecretId');
/** On a resource's masks: the keys that it has only from its source's defaults. */
const DEFAULT_KEYS = Symbol.for('millrace.defaultMaskKeys');

/** Drops the zeros that end a decimal's fraction, so that its scale makes no difference. */
export const trimFraction = (text: string): string => (/^-?\d+\.\d+$/.test(text) ? text.replace(/\.?0*$/, '') : text);

/** The text that is hashed. Tables hold these hashes, so it must never change. */
function toText(value: unknown, isNested: boolean): string {
  const quote = (text: string): string => (isNested ? JSON.stringify(text) : text);
  if (typeof value === 'string') return quote(value);
  if (value instanceof Date) return quote(formatMoment(BigInt(value.getTime()) * 1000n, 'timestamp'));
  if (value instanceof Uint8Array) return quote(Buffer.from(value).toString('base64'));
  if (value instanceof LongFraction) return value.fitsDouble ? String(Number(value.text)) : trimFraction(value.text);
  if (typeof value !== 'object' || value === null) return String((value as number | undefined) ?? null);
  if ('toJSON' in value && typeof value.toJSON === 'function') return toText(value.toJSON(), isNested);
  if (Array.isArray(value) || value instanceof Set) return `[${[...value].map((item) => toText(item, true)).join()}]`;
  const entries = value instanceof Map ? [...(value as Map<string, unknown>)] : Object.entries(value);
  const members = entries
    .filter(([, member]) => member !== null && member !== undefined)
    .map(([key, member]) => `${JSON.stringify(key)}:${toText(member, true)}`);
  return `{${members.sort().join()}}`;
}

/**
 * A mask that gives the hex HMAC-SHA-256 of a value's text, and keeps null. Equal values get equal hashes, so masked
 * columns still join. Call the result yourself to find the rows of a value.
 */
export function hashed(secret: string): (value: unknown) => string | null {
  if (typeof secret !== 'string' || secret === '')
    throw new PipelineError('INVALID_OPTION', "hashed() needs a secret, as in hashed(secret('MASK_KEY')).");
  const hash = (data: string | Uint8Array): string => createHmac('sha256', secret).update(data).digest('hex');
  const mask = (value: unknown): string | null => {
    if (value === null || value === undefined) return null;
    return hash(value instanceof Uint8Array ? value : toText(value, false));
  };
  return Object.assign(mask, { [SECRET_ID]: hash('Which secret does Millrace mask with?').slice(0, 12) });
}

export function classifyMask(mask: Mask): MaskKind {
  if (mask === null) return 'null';
  return SECRET_ID in mask ? 'hashed' : 'function';
}

/**
 * Gives a mask's function a version, by which alone a change in it is then noticed. Raise it whenever the function's
 * results change. Version 1 carries on from a function that had none.
 */
export function versioned<Value, Result>(version: number, mask: (value: Value) => Result): (value: Value) => Result {
  if (!Number.isInteger(version) || typeof mask !== 'function' || SECRET_ID in mask)
    throw new PipelineError('INVALID_OPTION', 'versioned() takes a whole number and a mask function of your own.');
  return withVersion(version, mask);
}

/** Text that is stored to notice a changed mask. */
export function identifyMask(mask: Mask): string {
  if (mask === null) return 'null';
  return SECRET_ID in mask ? `hashed ${String(mask[SECRET_ID])}` : identifyFunction(mask);
}

export const listMasks = (masks: Masks | undefined): [path: string, mask: Mask][] =>
  Object.entries(masks ?? {}) as [string, Mask][];

/** Whether a resource has a mask only from its source's defaults, which also serve resources without that key. */
export function isDefaultMask(masks: Masks, path: string): boolean {
  return (masks as { [DEFAULT_KEYS]?: readonly string[] })[DEFAULT_KEYS]?.includes(path) ?? false;
}

/** Adds a resource's own masks to its source's. */
export function mergeMasks(defaults: Masks, own: Masks = {}): Masks {
  const defaultKeys = Object.keys(defaults).filter((path) => !Object.hasOwn(own, path) || isDefaultMask(own, path));
  // Its own come first, since of two spellings of a key the first has its way.
  return { ...own, ...defaults, ...own, [DEFAULT_KEYS]: defaultKeys } as Masks;
}

/** A step of a mask's path ends at a dot, or at the `__` that stands for one in a column's name. */
const STEP_SEPARATOR = /\.|(?<=[^_])__(?=[^_])/g;

/** Keys that give one column name count as one, since whichever comes first takes that column. */
function isSameKey(a: string, b: string): boolean {
  if (a === b || areSpellings(a, b)) return true;
  const name = normalizeName(a, 'snake_case');
  return name !== '_empty' && name === normalizeName(b, 'snake_case');
}

/** Gives what is left of a mask's path inside a key: `''` if the path ends there, `undefined` if it leads elsewhere. */
export function followMaskPath(path: string, key: string): string | undefined {
  if (isSameKey(path, key)) return '';
  for (const { index, 0: separator } of path.matchAll(STEP_SEPARATOR)) {
    if (isSameKey(path.slice(0, index), key)) return path.slice(index + separator.length);
  }
  return undefined;
}

/** Tells whether a mask's path covers the value at another path: as its own, or as that of an object around it. */
export const coversPath = (maskPath: string, path: string): boolean => followMaskPath(path, maskPath) !== undefined;

/** Tells how the value at a path is masked, if it is. */
export function findMaskKind(masks: Masks | undefined, path: string): MaskKind | undefined {
  const found = listMasks(masks).find(([maskPath]) => coversPath(maskPath, path));
  return found && classifyMask(found[1]);
}

/** Lists the keys whose values the engine must read as they are, each with the option that needs it. */
function listClearKeys({ incremental, columns = {} }: ResourceOptions): [option: string, path: string][] {
  const keys: [string, string][] = incremental?.cursor === undefined ? [] : [['cursor', incremental.cursor]];
  for (const [path, column] of Object.entries(columns)) {
    if (column?.dedupSort) keys.push(['dedupSort', path]);
    if (column?.hardDelete) keys.push(['hardDelete', path]);
  }
  return keys;
}

export function findMaskProblem(options: ResourceOptions): string | undefined {
  const { mask: masks, primaryKey = [], mergeKey = [], columns = {} } = options;
  const invalid = listMasks(masks).find(([, mask]) => mask !== null && typeof mask !== 'function');
  if (invalid) return `the mask of "${invalid[0]}" must be hashed(secret), null or a function of the value.`;
  const forgotten = listMasks(masks).find(([, mask]) => mask === hashed);
  if (forgotten) return `the mask of "${forgotten[0]}" needs a secret, as in hashed(secret('MASK_KEY')).`;
  for (const [option, path] of listClearKeys(options)) {
    if (!findMaskKind(masks, path)) continue;
    return `"${path}" cannot be masked, since "${option}" needs its values as they are. Choose another key for that.`;
  }
  const findKind = (path: string): MaskKind | undefined => findMaskKind(masks, path);
  const blurred = [primaryKey, mergeKey].flat().find((path) => (findKind(path) ?? 'hashed') !== 'hashed');
  if (blurred !== undefined) return `"${blurred}" is a key, so its mask must keep rows apart. Use hashed(secret).`;
  const mistyped = Object.keys(columns).find(
    (path) => findKind(path) === 'hashed' && (columns[path]?.type ?? 'text') !== 'text',
  );
  return mistyped && `the hashes of "${mistyped}" are text. Remove its "type".`;
}
