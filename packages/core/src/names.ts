import { createHash } from 'node:crypto';

export type Naming = 'snake_case' | 'direct';

/** Joins the steps of a path in a column's or a table's name. */
export const PATH_SEPARATOR = '__';

const CASE_CHANGE = /(?<=[\p{Ll}\p{N}]\p{M}{0,4})(?=\p{Lu})|(?<=\p{Lu}\p{M}{0,4})(?=\p{Lu}\p{M}{0,4}\p{Ll})/gu;
const NOT_WORD = /[^\p{L}\p{M}\p{N}]+/gu;
const BETWEEN_WORDS = /(?<=[\p{L}\p{M}\p{N}])[\s_.-]+(?=[\p{L}\p{M}\p{N}])/gu;

// Capitals without a small form, such as ℂ, are not a change of case: they would split again on a second pass.
function lowerWords(key: string): string {
  const text = key.normalize('NFC');
  const isCapital = (at: number): boolean => {
    const lowered = text.slice(at, at + 2).toLowerCase();
    return lowered.codePointAt(0) !== text.codePointAt(at);
  };
  return text
    .replace(CASE_CHANGE, (_, at: number) => (isCapital(at) ? '_' : ''))
    .toLowerCase()
    .normalize('NFC');
}

/** Converts one source key to its part of a column or table name. */
export function normalizeName(key: string, naming: Naming): string {
  if (naming === 'direct') return key.toWellFormed().replaceAll('\0', '_') || '_empty';
  const words = lowerWords(key).replace(NOT_WORD, '_').replace(/^_|_$/g, '');
  if (words === '') return '_empty';
  return key.trimStart().startsWith('_') || /^\p{N}/u.test(words) ? `_${words}` : words;
}

/**
 * Returns two canonical forms of a key. Keys that share either form are spellings of one key: they differ only in
 * case, outer spaces and the separators between words.
 */
export function spellingMarks(key: string): [string, string] {
  const trimmed = key.trim();
  return [`words:${lowerWords(trimmed).replace(BETWEEN_WORDS, '_')}`, `case:${trimmed.toLowerCase().normalize('NFC')}`];
}

export function areSpellings(a: string, b: string): boolean {
  const marks = spellingMarks(b);
  return spellingMarks(a).some((mark) => marks.includes(mark));
}

/**
 * Changes a name so that it cannot be one of Millrace's own `_mr_` names, and shortens it to `maxBytes` with a stable
 * hash.
 */
export function fitName(name: string, maxBytes: number): string {
  const safe = name.toLowerCase().startsWith('_mr_') ? `_source${name}` : name;
  if (Buffer.byteLength(safe) <= maxBytes) return safe;
  const tag = `_${createHash('sha256').update(safe).digest('hex').slice(0, 8)}`;
  const { read } = new TextEncoder().encodeInto(safe, new Uint8Array(maxBytes - tag.length));
  return safe.slice(0, read).replace(/_+$/, '') + tag;
}

/** Returns `name` if it is free, and otherwise the first free one of `name_2`, `name_3` and so on. */
export function firstFreeName(name: string, isTaken: (name: string) => boolean): string {
  let candidate = name;
  for (let number = 2; isTaken(candidate); number++) candidate = `${name}_${number}`;
  return candidate;
}
