import { LongFraction } from '@millrace/core';
import { isFields, isNull, toPlainValue, RowProblem, Unloadable, type Fields } from './plain-values.js';

export function tooDeepProblem(maxDepth: number): RowProblem {
  return new RowProblem(
    `It nests deeper than ${maxDepth} levels. Flatten it, or raise "maxNestingDepth".`,
    'LIMIT_EXCEEDED',
  );
}

export const CYCLE = 'a cycle: an object that contains itself';

/**
 * JSON text that keeps every digit. Binary becomes base64, and NaN and the infinities become strings. `onProblem`
 * throws, or gives the text to put in place of what JSON cannot hold. `onStandIn` gets each JSON string that stands for
 * something other than text or a time.
 */
export function toJsonText(
  root: unknown,
  maxDepth: number,
  onProblem: (problem: Unloadable | 'too deep') => string,
  onStandIn?: (literal: string) => void,
): string {
  const ancestors: unknown[] = [];
  function standIn(literal: string): string {
    onStandIn?.(literal);
    return literal;
  }

  function quoted(text: string): string {
    if (text.isWellFormed()) return JSON.stringify(text);
    const replacement = onProblem(new Unloadable('text with half of a surrogate pair'));
    return standIn(JSON.stringify(`${replacement}: ${JSON.stringify(text)}`));
  }

  function writeObject(fields: Fields): string {
    const members: string[] = [];
    for (const [key, member] of Object.entries(fields)) {
      if (member !== undefined) members.push(`${quoted(key)}:${write(member)}`);
    }
    return `{${members.join(',')}}`;
  }

  function write(raw: unknown): string {
    const value = toPlainValue(raw);
    if (isNull(value)) return 'null';
    if (typeof value === 'string') return quoted(value);
    if (typeof value === 'number') return Number.isFinite(value) ? String(value) : standIn(`"${value}"`);
    if (typeof value === 'bigint' || typeof value === 'boolean') return String(value);
    if (value instanceof LongFraction) return value.fitsDouble ? String(Number(value.text)) : value.text;
    if (value instanceof Date) return `"${value.toISOString()}"`;
    if (value instanceof Uint8Array) return standIn(`"${Buffer.from(value).toString('base64')}"`);
    if (value instanceof Unloadable) return standIn(quoted(onProblem(value)));
    if (ancestors.includes(raw)) return standIn(quoted(onProblem(new Unloadable(CYCLE))));
    if (ancestors.length >= maxDepth) return standIn(quoted(onProblem('too deep')));
    ancestors.push(raw);
    const text = isFields(value) ? writeObject(value) : `[${Array.from(value as unknown[], write).join(',')}]`;
    ancestors.pop();
    return text;
  }
  return write(root);
}

/** Whether a row contains itself. Asked only once a walk has gone too deep. */
export function hasCycle(row: unknown, maxDepth: number): boolean {
  let found = false;
  toJsonText(row, maxDepth, (problem) => {
    found ||= problem !== 'too deep' && problem.description === CYCLE;
    return '';
  });
  return found;
}
