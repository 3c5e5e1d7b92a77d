import { LongFraction } from '@millrace/core';
import { randomUUID } from 'node:crypto';

/** `JSON.stringify` that writes a `bigint` or a `LongFraction` as a number, with every digit. */
export function stringifyExactJson(value: unknown): string {
  // A replacer cannot give raw JSON. So each number is written as a marked string, whose quotes are then removed.
  const marker = randomUUID();
  const marked = JSON.stringify(value, (_key, member: unknown) => {
    if (member instanceof LongFraction) return marker + member.text;
    return typeof member === 'bigint' ? marker + member : member;
  });
  return marked.replace(new RegExp(`"${marker}([^"]+)"`, 'g'), '$1');
}
