import { isRecord, LongFraction } from '@millrace/core';
import { randomUUID } from 'node:crypto';

/** `JSON.stringify` that writes every digit of a `bigint` or a long fraction. */
export function exactJson(value: unknown): string {
  const mark = randomUUID();
  function marked(this: Record<string, unknown>, key: string, each: unknown): unknown {
    // The holder still has the fraction itself, where `each` is what its `toJSON` gave.
    const original = this[key];
    if (original instanceof LongFraction) return mark + original.text;
    return typeof each === 'bigint' ? mark + each : each;
  }
  return JSON.stringify(value, marked).replace(new RegExp(`"${mark}([^"]+)"`, 'g'), '$1');
}

/** The value at a dotted path. A key may have dots of its own, as `@odata.nextLink` does. */
export function valueAt(value: unknown, path: string): unknown {
  if (typeof value !== 'object' || value === null) return undefined;
  const members = value as Record<string, unknown>;
  if (Object.hasOwn(members, path)) return members[path];
  const key = Object.keys(members).find((each) => path.startsWith(`${each}.`));
  return key === undefined ? undefined : valueAt(members[key], path.slice(key.length + 1));
}

/** A copy of the object with a value set at a dotted path. */
export function withValueAt(object: unknown, path: string, value: unknown): Record<string, unknown> {
  const members = isRecord(object) ? object : {};
  const [key, ...rest] = path.split('.') as [string, ...string[]];
  return { ...members, [key]: rest.length === 0 ? value : withValueAt(members[key], rest.join('.'), value) };
}

/** The members of a response around its lists, each with its dotted path. */
export function* membersOf(
  value: unknown,
  levels: number = 4,
  prefix: string = '',
): Generator<[path: string, value: unknown]> {
  if (!isRecord(value) || levels === 0) return;
  for (const [key, member] of Object.entries(value)) {
    yield [prefix + key, member];
    yield* membersOf(member, levels - 1, `${prefix}${key}.`);
  }
}
