import { TERMINAL_CONTROLS } from '@millrace/core';

const SHORT_ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** Users' text on one line, unable to steer the terminal. */
export const printable = (text: string): string =>
  text.replace(TERMINAL_CONTROLS, (character) => SHORT_ESCAPES[character] ?? escaped(character));

export const printableLines = (text: string): string => text.split('\n').map(printable).join('\n');

export function printLines(lines: readonly string[]): void {
  console.log(lines.map(printable).join('\n'));
}

export const indented = (lines: readonly string[]): string[] => lines.map((line) => line && `  ${line}`);

/** Joins the blocks that have lines, with a blank line between them. */
export const paragraphs = (...blocks: (readonly string[])[]): string[] =>
  blocks.filter((block) => block.length > 0).flatMap((block, index) => (index ? ['', ...block] : block));

export const section = (title: string, lines: readonly string[]): string[] =>
  lines.length > 0 ? [title, ...indented(lines)] : [];

export function shellWord(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** JSON text that is printed as it stands. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** Keeps every digit of a `bigint`. Bytes become base64, and NaN and the infinities strings. With `margin`, a member has a line. */
export function toJson(value: unknown, margin?: string): string {
  if (value instanceof RawJson)
    return value.text.replace(TERMINAL_CONTROLS, (character) =>
      character in SHORT_ESCAPES ? ' ' : escaped(character),
    );
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return `"${value}"`;
  if (value instanceof Uint8Array) return `"${Buffer.from(value).toString('base64')}"`;
  if (typeof value !== 'object' || value === null || value instanceof Date)
    return JSON.stringify(value ?? null).replace(TERMINAL_CONTROLS, escaped);
  const inner = margin === undefined ? undefined : `${margin}  `;
  const members = Array.isArray(value)
    ? value.map((item) => toJson(item, inner))
    : Object.entries(value).map(([key, member]) => `${toJson(key)}:${inner ? ' ' : ''}${toJson(member, inner)}`);
  const body = inner && members.length > 0 ? `\n${inner}${members.join(`,\n${inner}`)}\n${margin}` : members.join(',');
  return Array.isArray(value) ? `[${body}]` : `{${body}}`;
}

export function printJson(value: unknown): void {
  console.log(toJson(value, ''));
}
