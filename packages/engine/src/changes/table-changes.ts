// One table's changes within a package. Rows and deletions go into it as those of any merge do. A patch goes in as a
// partial row, with a note of its shape (which top-level fields it has), and `apply-patches.ts` completes it at the
// end.
import { DELETED_AT_COLUMN, keyList, type ChangeTable, type ColumnSchema, type SourceType } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { ConvertedKey, RootOutput } from '../extract/output/root-output.js';
import type { TablePlan } from '../lineage/table-plan.js';
import type { Masker } from '../masking/masker.js';
import { checkRequired } from '../normalize/schema/declarations.js';
import { describeValue, isFields, RowProblem, toPlainValue, valueAt } from '../normalize/values/plain-values.js';

export const SHAPE_COLUMN: ColumnSchema = { name: 'shape', type: 'bigint' };

export const MISSING_ROW =
  'The table has no such row, so the keys that the patch leaves out have no values. ' +
  'Load the table anew with refresh: true.';

export class TableChanges {
  /** The distinct lists of top-level fields that the table's patches have. A patch's shape is its list's index. */
  readonly shapes: (readonly string[])[] = [];
  readonly keyPaths: readonly string[];
  masker: Masker | undefined;
  /** Whether a truncation in this package has deleted each stored row. */
  hasDeletedStoredRows = false;
  private readonly shapeIndices = new Map<string, number>();

  constructor(
    readonly definition: ChangeTable,
    readonly output: RootOutput,
    readonly plan: TablePlan,
  ) {
    this.keyPaths = keyList(definition.primaryKey);
  }

  /** Whether a truncation takes its rows out of the table. Otherwise they stay, maybe marked or as ended versions. */
  get removesRows(): boolean {
    const { disposition, spec } = this.plan;
    return disposition === 'append' || (disposition === 'merge' && (spec.options.deletes ?? 'remove') === 'remove');
  }

  /** Names a changed row, for messages. */
  locate(operation: string, row: unknown, keyPaths: readonly string[] = this.keyPaths): string {
    const key = keyPaths.map((path) => `"${path}" is ${describeValue(valueAt(row, path))}`);
    const where = key.length > 0 ? ` where ${key.join(' and ')}` : '';
    return `the ${operation} of "${this.definition.name}"${where}`;
  }

  delete(row: unknown): void {
    this.deleteByKey(this.readKey(row));
    if (this.definition.deletes !== 'keep') this.output.sourceDeletions++;
  }

  /** Removes a row as of an earlier place among the package's rows. Those from the id `place` on stay. */
  removeBefore(row: unknown, place: number): void {
    const key = this.readKey(row);
    if (key) this.output.addKey('deletes', key.columns, key.cells, true, place);
    this.output.sourceDeletions++;
  }

  /** Removes the row, marks it or leaves it, as the table's `deletes` says. */
  deleteByKey(key: ConvertedKey | undefined): void {
    if (!key || this.definition.deletes === 'keep') return;
    if (this.plan.marksDeletes) this.mark(key);
    else this.deleteKey(key);
  }

  /** Deletes a row for a truncation. In a history, a row that the load then gives again unchanged keeps its version. */
  truncateByKey(key: ConvertedKey | undefined): void {
    if (key && this.output.history) this.output.addKey('truncates', key.columns, key.cells, true);
    else this.deleteByKey(key);
  }

  /** Sets a row's `_mr_deleted_at`, by a patch that gives no field. It does nothing where there is no such row. */
  mark({ columns, cells }: ConvertedKey): void {
    const { output } = this;
    const root = output.evolution.ensureRoot();
    const deletedAt = output.evolution.ensureSystemColumn(DELETED_AT_COLUMN, 'timestamp');
    const row = root.openRow(0, 0, 0);
    for (const [index, cell] of cells.entries()) {
      if (cell !== undefined) root.columns.find(({ name }) => name === columns[index]?.name)?.store(row, cell);
    }
    deletedAt.store(row, Date.now() * 1000);
    output.deletingRows++;
    output.addKey('patches', [SHAPE_COLUMN], [this.findShape({})], true);
  }

  /** `pageRows` are the rows around it, which show whether a new object's keys are data. */
  upsert(
    row: unknown,
    previousKey: object | undefined,
    stated: SourceType | undefined,
    pageRows: readonly unknown[],
  ): void {
    const oldKey = previousKey && this.readOldKey(row, previousKey);
    // The source no longer has the old key, so it goes even if the new row is bad.
    if (oldKey) this.deleteKey(oldKey);
    this.output.walk.write(row, stated, pageRows);
  }

  patch(row: unknown, previousKey: object | undefined, stated: SourceType | undefined): void {
    const { output } = this;
    if (previousKey && !this.readKey(previousKey)) throw new RowProblem(MISSING_ROW);
    const oldKey = previousKey && this.readOldKey(row, previousKey);
    try {
      if (!output.walk.write(row, stated)) return;
      // The shape is not a key, but an ordered key set is a ready way to tie a value to a place among the rows.
      output.addKey('patches', [SHAPE_COLUMN], [this.findShape(row)], true);
      if (oldKey) output.addKey('moves', oldKey.columns, oldKey.cells, true);
    } finally {
      // The old key is deleted after the patch is written, since the patch takes its other values from the old row.
      this.deleteKey(oldKey);
    }
  }

  /** Gives `undefined` for a key that its columns cannot hold, and that therefore no row has. */
  private readKey(row: unknown): ConvertedKey | undefined {
    for (const declaration of this.output.evolution.checkedDeclarations) checkRequired(row, declaration);
    return this.convertKey(row);
  }

  /** Gives the previous key if it is not the row's own, as the table would compare them. */
  private readOldKey(row: unknown, previousKey: object): ConvertedKey | undefined {
    const oldKey = this.readKey(previousKey);
    return isDeepStrictEqual(oldKey, this.convertKey(row)) ? undefined : oldKey;
  }

  private convertKey(row: unknown): ConvertedKey | undefined {
    const values = this.keyPaths.map((path) => valueAt(row, path));
    return this.output.convertKey(this.keyPaths, values);
  }

  private deleteKey(key: ConvertedKey | undefined): void {
    if (key) this.output.addKey('deletes', key.columns, key.cells, true);
  }

  private findShape(row: unknown): number {
    const fields = toPlainValue(row);
    const keys = isFields(fields) ? Object.keys(fields).filter((key) => fields[key] !== undefined) : [];
    const text = JSON.stringify(keys);
    let index = this.shapeIndices.get(text);
    if (index === undefined) {
      index = this.shapes.push(keys) - 1;
      this.shapeIndices.set(text, index);
    }
    return index;
  }
}
