import { quoteName } from '@millrace/columnar';
import type { Write } from '@millrace/core';
import { rootColumnType } from './columns.js';
import type { Dialect } from './session.js';

/** SQL that compares the root rows of a write by their keys. A `row` is a table's alias. */
export class KeyComparison {
  constructor(
    private readonly write: Write,
    private readonly dialect: Dialect,
  ) {}

  /** A column's value, in a form that has equality. */
  value(row: string, name: string): string {
    const isSorted = name === this.write.dedupSort?.column;
    return this.dialect.comparable([`${row}.${quoteName(name)}`, rootColumnType(this.write, name)], isSorted);
  }

  /** A list for GROUP BY or PARTITION BY. */
  values(row: string, names: readonly string[]): string {
    return names.map((name) => this.value(row, name)).join(', ');
  }

  /** A list for SELECT, in which each value has its column's name. */
  namedValues(row: string, names: readonly string[]): string {
    return names.map((name) => `${this.value(row, name)} AS ${quoteName(name)}`).join(', ');
  }

  /** Whether two rows have the same key. */
  sameKey(key: readonly string[], leftRow: string, rightRow: string): string {
    const tests = key.map((name) => {
      const left = this.value(leftRow, name);
      const right = this.value(rightRow, name);
      return this.write.nullableKeys?.includes(name) ? this.dialect.equalOrBothNull(left, right) : `${left} = ${right}`;
    });
    return tests.join(' AND ');
  }

  /** Whether a row of `table` has the key of `row`. */
  hasKeyIn(table: string, key: readonly string[], row: string): string {
    return `EXISTS (SELECT 1 FROM ${table} AS keyed WHERE ${this.sameKey(key, 'keyed', row)})`;
  }
}
