// What a backfill must not undo in a table that matches rows by key: later versions of its rows, and the parts of its
// groups that lie outside the range.
import { PipelineError } from '@millrace/core';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { parseOrderedValue, printValue } from '../incremental/loaded-rows.js';
import type { OrderedValue } from '../incremental/ordered-value.js';
import { adviseRefresh } from '../incremental/restart.js';
import { groupsSpanCursor } from '../incremental/resume-rules.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { describeValue } from '../normalize/values/plain-values.js';
import type { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import type { RowVerdict, TableCheck } from './backfill-screen.js';
import type { StoredCursors } from './stored-cursors.js';

/** The key that names one row. Under `scd2`, a `mergeKey` without a `primaryKey` does. */
export const findRowKey = (plan: TablePlan): readonly string[] =>
  plan.disposition === 'scd2' ? plan.identifyingKey : plan.key('primaryKey');

export class MergedRows implements TableCheck {
  isEmpty = true;
  /** By key, the cursor's value in the stored row. */
  private readonly versions: SpillMap;
  /** By `mergeKey`, the cursor's value in a stored row of that group outside the range. */
  private readonly widerGroups: SpillMap;
  private readonly hasDedupSort: boolean;

  constructor(
    private readonly stored: StoredCursors,
    private readonly plan: TablePlan,
    area: SpillArea,
    /** Whether a transformer appends, and so must not be called for a row that has loaded before. */
    private readonly tellsStoredRows: boolean,
  ) {
    this.versions = new SpillMap(area);
    this.widerGroups = new SpillMap(area);
    this.hasDedupSort = Object.values(plan.spec.options.columns ?? {}).some((column) => column?.dedupSort);
  }

  async readStored(): Promise<void> {
    const { stored, plan, tellsStoredRows } = this;
    const { order } = stored;
    const note = (map: SpillMap, key: string, value: OrderedValue | undefined): void => {
      map.set(key, [printValue(value?.value)]);
      this.isEmpty = false;
    };
    if (findRowKey(plan).length > 0 && (tellsStoredRows || !this.hasDedupSort)) {
      await stored.readKeys(
        findRowKey(plan),
        { from: tellsStoredRows ? order.initial : order.end },
        ({ key, value }) => {
          if (value && (tellsStoredRows || order.isPastEnd(value))) note(this.versions, key, value);
        },
      );
    }
    if (!groupsSpanCursor(plan)) return;
    await stored.readKeys(plan.key('mergeKey'), {}, ({ key, value }) => {
      const isOutside = value
        ? order.isPastEnd(value) || (order.initial !== undefined && order.compare(value, order.initial) < 0)
        : order.onNull !== 'include';
      if (isOutside) note(this.widerGroups, key, value);
    });
  }

  judge(
    screening: PageScreening,
    indices: readonly number[],
    values: readonly (OrderedValue | undefined)[],
  ): RowVerdict[] {
    const { order } = this.stored;
    if (groupsSpanCursor(this.plan)) this.checkGroups(screening, indices);
    return this.stored.hashIncomingKeys(findRowKey(this.plan), screening, indices).map((key, row) => {
      const [printed] = this.versions.get(key);
      const version = printed === undefined ? undefined : parseOrderedValue(printed);
      const value = values[row];
      // A time in the future is a slip that the source may have mended, and no later version.
      if (!version || order.isFuture(version)) return 'new';
      if (order.isPastEnd(version) && !this.hasDedupSort) return 'outdated';
      return value && order.compare(value, version) <= 0 ? 'stored' : 'new';
    });
  }

  private checkGroups(screening: PageScreening, indices: readonly number[]): void {
    const keys = this.stored.hashIncomingKeys(this.plan.key('mergeKey'), screening, indices);
    const [printed] = keys.flatMap((key) => this.widerGroups.get(key));
    if (printed === undefined) return;
    const value = describeValue(parseOrderedValue(printed)?.value ?? null);
    throw new PipelineError(
      'INVALID_OPTION',
      `The backfill would replace a "mergeKey" group of "${this.plan.name}" with only a part of it: the group has a ` +
        `row with "${this.stored.order.path}" at ${value}, outside the range. ` +
        `Widen the range to whole groups, or ${adviseRefresh(this.plan.name)}.`,
    );
  }
}
