// The rows that an appended table has in a backfill's range. Equal rows are counted, so each stored row stands for one
// row of the source.
import type { Settings } from '@millrace/core';
import { SourceDigester } from '../compare/source-digest.js';
import { countRootRows } from '../compare/stored-table.js';
import { keepRows } from '../extract/page-rows.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { toGroupId } from '../incremental/loaded-rows.js';
import type { OrderedValue } from '../incremental/ordered-value.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { TextCounts } from '../spill/collections.js';
import type { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import type { RowVerdict, TableCheck } from './backfill-screen.js';
import { printHash, toKeyPart, type Bounds, type StoredCursors } from './stored-cursors.js';

const ROW_ID = toKeyPart({ name: '_mr_id', type: 'text' });

/** A row is known by its cursor's value and its `primaryKey`. Without a key, it is known by all its values. */
export class AppendedRows implements TableCheck {
  /** The stored rows that have not come again. */
  private readonly unmet: TextCounts;
  /** Their cursor values. */
  private readonly unmetValues: TextCounts;
  /** The rows that have come again, where keys tell them. */
  private readonly met: SpillMap;
  /** The cursor values at which a row was taken for new, while stored rows there had not come. */
  private readonly doubtfulValues: SpillMap;
  private readonly bounds: Bounds;
  private keyPaths: readonly string[];
  private digester: SourceDigester | undefined;
  private hasRepeatedKey = false;

  constructor(
    private readonly stored: StoredCursors,
    private readonly plan: TablePlan,
    private readonly area: SpillArea,
    private readonly settings: Settings,
  ) {
    this.unmet = new TextCounts(area);
    this.unmetValues = new TextCounts(area);
    this.met = new SpillMap(area);
    this.doubtfulValues = new SpillMap(area);
    this.bounds = { from: stored.order.initial, to: stored.order.end };
    this.keyPaths = plan.key('primaryKey');
  }

  get isEmpty(): boolean {
    return this.unmetValues.total === 0;
  }

  async readStored(): Promise<void> {
    let hasWholeKeys = this.keyPaths.length > 0;
    await this.stored.readKeys(this.keyPaths, this.bounds, ({ key, hasWholeKey, value }) => {
      if (!this.isInRange(value)) return;
      hasWholeKeys &&= hasWholeKey;
      this.unmetValues.add(toGroupId(value));
      if (hasWholeKeys) this.unmet.add(`${key} ${toGroupId(value)}`);
    });
    if (hasWholeKeys) return;
    this.keyPaths = [];
    this.unmet.clear();
  }

  async judge(
    screening: PageScreening,
    indices: readonly number[],
    values: readonly (OrderedValue | undefined)[],
  ): Promise<RowVerdict[]> {
    const hasKey = this.keyPaths.length > 0;
    const hashes = hasKey
      ? this.stored.hashIncomingKeys(this.keyPaths, screening, indices)
      : await this.hashContents(screening, indices);
    return hashes.map((hash, row) => {
      const valueId = toGroupId(values[row]);
      const rowId = `${hash} ${valueId}`;
      if (!this.unmet.take(rowId)) {
        this.hasRepeatedKey ||= this.met.has(rowId);
        return 'new';
      }
      this.unmetValues.take(valueId);
      if (hasKey) this.met.set(rowId, ['']);
      return 'stored';
    });
  }

  noteAdded(value: OrderedValue | undefined): void {
    const valueId = toGroupId(value);
    if (this.keyPaths.length === 0 && this.unmetValues.has(valueId)) this.doubtfulValues.set(valueId, ['']);
  }

  findDoubt(): string | undefined {
    const { path } = this.stored.order;
    if (this.hasRepeatedKey) {
      return (
        `several rows of the source have the same "primaryKey" and "${path}", and the table has only some of them. ` +
        'Give it a key that names one row'
      );
    }
    for (const valueId of this.doubtfulValues.keys()) {
      if (!this.unmetValues.has(valueId)) continue;
      return (
        `the source has rows that differ from the stored ones with the same "${path}". ` +
        'No key shows whether they are new or have changed. Give it a "primaryKey"'
      );
    }
    return undefined;
  }

  private isInRange(value: OrderedValue | undefined): boolean {
    const { order } = this.stored;
    if (!value) return order.onNull === 'include';
    return !(order.initial && order.compare(value, order.initial) < 0) && !order.isPastEnd(value);
  }

  private async hashContents(screening: PageScreening, indices: readonly number[]): Promise<string[]> {
    const isFirstPage = !this.digester;
    this.digester ??= new SourceDigester(this.stored.table, this.plan.spec.options, this.settings);
    const words = countRootRows(this.digester.digest(keepRows(screening.rows, indices).page).sums);
    // A typed source's first page shows which of the stored columns it still has.
    if (isFirstPage) await this.readStoredContents(this.digester);
    return indices.map((_, row) => printHash(words, row));
  }

  /** A row's hash is the sum of its own and those of its nested rows, which come later. */
  private async readStoredContents({ comparedFields }: SourceDigester): Promise<void> {
    const partsByRow = new SpillMap(this.area);
    await this.stored.readBlocks([ROW_ID], comparedFields, this.bounds, ({ kinds, keys, contents }, values) => {
      for (const row of kinds.keys()) {
        const [rowId, hash] = [printHash(keys, row), printHash(contents, row)];
        if (values && this.isInRange(values[row])) partsByRow.add(rowId, [toGroupId(values[row]), hash]);
        else if (!values && partsByRow.has(rowId)) partsByRow.add(rowId, [hash]);
      }
    });
    for (const rowId of partsByRow.keys()) {
      const [valueId, ...hashes] = partsByRow.get(rowId);
      const sum = new Int32Array(2);
      for (const hash of hashes) hash.split(' ').forEach((word, at) => (sum[at]! += Number(word)));
      this.unmet.add(`${printHash(sum, 0)} ${valueId}`);
    }
    partsByRow.discard();
  }
}
