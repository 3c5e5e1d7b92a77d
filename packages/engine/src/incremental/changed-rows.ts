// A table that appends looks back only for late rows. It must not take an old row again because that has changed.
import { PipelineError } from '@millrace/core';
import { describeValue, isNull, valueAt } from '../normalize/values/plain-values.js';
import type { LateLookBack } from './late-look-back.js';
import { toGroupId, type LoadedRows } from './loaded-rows.js';
import type { OrderedValue } from './ordered-value.js';
import { adviseRefresh } from './restart.js';
import type { ResumeRules } from './resume-rules.js';
import { hashText, keyText } from './row-hash.js';

/** Tells, by their keys, the rows behind a cursor that have changed from those that are late. */
export class ChangedRows {
  /** The values at which a row was taken for late, with no key to prove it. */
  private readonly doubtful = new Map<string, OrderedValue>();

  constructor(
    private readonly cursorPath: string,
    private readonly rules: ResumeRules,
    private readonly rows: LoadedRows,
    private readonly late: LateLookBack,
  ) {}

  get doubtfulValues(): OrderedValue[] {
    return [...this.doubtful.values()];
  }

  noteDoubt(value: OrderedValue): void {
    this.doubtful.set(toGroupId(value), value);
  }

  /** Call it for a row behind the cursor whose content is unknown. */
  isChanged(value: OrderedValue, readRow: () => unknown): boolean {
    if (this.rows.countUnmetAt(value) === 0) return false;
    const [firstPath, ...otherPaths] = this.keyPaths;
    if (firstPath === this.cursorPath && otherPaths.length === 0) return true;
    const key = this.hashKey(readRow());
    const hadKey = key === undefined ? undefined : this.rows.hadKey(value, key);
    if (hadKey === undefined) this.noteDoubt(value);
    return hadKey ?? false;
  }

  /** Throws if a row that was taken for late may be a loaded one, which has not come again as it was. */
  checkDoubts(): void {
    const value = this.doubtfulValues.find((each) => this.rows.countUnmetAt(each) > 0);
    if (!value) return;
    const { table } = this.rules;
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" appends, and a row that loaded with "${this.cursorPath}" at ${describeValue(value.value)} is no ` +
        'longer as it was. No key shows whether it has changed, or a late row has taken its place. ' +
        `Give it a "primaryKey". Unless that is the cursor, also give writeDisposition: 'merge', or ` +
        `${adviseRefresh(table)}.`,
    );
  }

  private get keyPaths(): readonly string[] {
    const { rowKey } = this.rules;
    return rowKey.length > 0 ? rowKey : (this.late.openTransactions?.rowKey ?? []);
  }

  /** Gives `undefined` unless the table looks back for late rows to append, and the row has a whole key. */
  hashKey(row: unknown): string | undefined {
    if (!this.rules.appends || !this.late.openTransactions) return undefined;
    const values = this.keyPaths.map((path) => valueAt(row, path));
    return values.length === 0 || values.some(isNull) ? undefined : hashText(keyText(values));
  }
}
