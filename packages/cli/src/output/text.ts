import { TERMINAL_CONTROLS } from '@millrace/core';

const SHORT_ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

export const toUnicodeEscape = (character: string): string =>
  `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** Escapes users' text so that it takes one line and cannot control the terminal. */
export const printable = (text: string): string =>
  text.replace(TERMINAL_CONTROLS, (character) => SHORT_ESCAPES[character] ?? toUnicodeEscape(character));

export const printableLines = (text: string): string => text.split('\n').map(printable).join('\n');

export function printLines(lines: readonly string[]): void {
  console.log(lines.map(printable).join('\n'));
}

export function printWarning(text: string): void {
  console.error(`warning: ${printable(text)}`);
}

export const indented = (lines: readonly string[]): string[] => lines.map((line) => line && `  ${line}`);

/** Joins the blocks that have lines, with a blank line between them. */
export const paragraphs = (...blocks: (readonly string[])[]): string[] =>
  blocks.filter((block) => block.length > 0).flatMap((block, index) => (index ? ['', ...block] : block));

export const section = (title: string, lines: readonly string[]): string[] =>
  lines.length > 0 ? [title, ...indented(lines)] : [];

export function quoteForShell(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
