import type { DataType, Write } from '@millrace/core';
import { rootColumnType } from '@millrace/connector/sql/columns';
import { nameSql } from './sql.js';

/** A value that compares as in DuckDB, where -0 is 0, and NaN equals itself and is above all numbers. */
export function comparable(value: string, type: DataType): string {
  if (type !== 'double') return value;
  const size = `reinterpretAsInt64(abs(${value}))`;
  return `multiIf(isNaN(${value}), toInt64(9223372036854775807), ${value} < 0, -${size}, ${size})`;
}

/** SQL that compares the root rows of a write by their keys. */
export class KeyComparison {
  constructor(private readonly write: Write) {}

  value(name: string): string {
    return comparable(nameSql(name), rootColumnType(this.write, name));
  }

  /** A list of values that are all equal just when two keys match. */
  values(key: readonly string[]): string {
    return this.parts(key).join(', ');
  }

  /** The same list for SELECT, under the names that `aliases` gives. */
  aliasedValues(key: readonly string[]): string {
    return this.parts(key)
      .map((part, index) => `${part} AS _mr_key${index}`)
      .join(', ');
  }

  /** A list for GROUP BY or USING. */
  aliases(key: readonly string[]): string {
    return this.parts(key)
      .map((_, index) => `_mr_key${index}`)
      .join(', ');
  }

  /** Whether one of `rows` has this row's key. The condition may be null, so it must not be negated. */
  hasKeyIn(key: readonly string[], rows: string): string {
    return `(${this.values(key)}) IN (SELECT ${this.values(key)} FROM ${rows})`;
  }

  /** Whether the key has a null that matches nothing. */
  matchesNothing(key: readonly string[]): string {
    const tests = key.filter((name) => !this.isNullable(name)).map((name) => `${nameSql(name)} IS NULL`);
    return `(${tests.join(' OR ') || 'false'})`;
  }

  private isNullable(name: string): boolean {
    return this.write.nullableKeys?.includes(name) ?? false;
  }

  /** IN and JOIN never match a null, so a nullable column becomes a flag and a value that are not null. */
  private parts(key: readonly string[]): string[] {
    return key.flatMap((name) => {
      const value = this.value(name);
      if (!this.isNullable(name)) return [value];
      return [`isNull(${value})`, `ifNull(${value}, defaultValueOfArgumentType(assumeNotNull(${value})))`];
    });
  }
}
