import { TERMINAL_CONTROLS } from '@millrace/core';
import { toUnicodeEscape } from './text.js';

/** JSON text that is printed as it stands. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** In valid JSON, a tab or a line break can only stand between tokens, where a space does as well. */
const escapeRawCharacter = (character: string): string =>
  '\n\r\t'.includes(character) ? ' ' : toUnicodeEscape(character);

/**
 * Writes JSON that is safe for a terminal. A `bigint` keeps every digit, bytes become base64, and NaN and the
 * infinities become strings. With an `indent`, even an empty one, each member gets a line of its own.
 */
export function toJson(value: unknown, indent?: string): string {
  if (value instanceof RawJson) return value.text.replace(TERMINAL_CONTROLS, escapeRawCharacter);
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return `"${value}"`;
  if (value instanceof Uint8Array) return `"${Buffer.from(value).toString('base64')}"`;
  if (typeof value !== 'object' || value === null || value instanceof Date)
    return JSON.stringify(value ?? null).replace(TERMINAL_CONTROLS, toUnicodeEscape);

  const innerIndent = indent === undefined ? undefined : `${indent}  `;
  const colon = innerIndent ? ': ' : ':';
  const members = Array.isArray(value)
    ? value.map((item) => toJson(item, innerIndent))
    : Object.entries(value).map(([key, member]) => toJson(key) + colon + toJson(member, innerIndent));
  const body =
    innerIndent && members.length > 0
      ? `\n${innerIndent}${members.join(`,\n${innerIndent}`)}\n${indent}`
      : members.join(',');
  return Array.isArray(value) ? `[${body}]` : `{${body}}`;
}

export function printJson(value: unknown): void {
  console.log(toJson(value, ''));
}
