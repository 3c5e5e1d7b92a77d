// Tells the rows that earlier runs should have loaded from those that the next run will.
import type { ResourceId, SeenEntry } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { CursorOrder } from '../incremental/cursor-order.js';
import { parseEntry, parseOrderedValue } from '../incremental/loaded-rows.js';
import { orderedValueId, toOrderedValue, type OrderedValue } from '../incremental/ordered-value.js';
import { hashRow, hashText } from '../incremental/row-hash.js';
import { SEEN_PREFIX } from '../incremental/seen.js';
import { parseState } from '../incremental/state-document.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { MICROS_PER_UNIT, type EpochUnit } from '../normalize/values/convert.js';
import { HashSet } from './hash-set.js';

/** How far one table has come in the rows of its unit's resource. */
export class CursorBoundary {
  /** The hashes of the rows that have loaded at the last value or beyond it, and of their values. */
  private readonly loadedRows = new HashSet();
  private readonly loadedValues = new HashSet();
  private last: OrderedValue | undefined;
  private knowsAllAtLast = false;
  private knowsAllNulls = false;
  private hasStarted = false;

  private constructor(
    readonly order: CursorOrder,
    private readonly unit: EpochUnit | undefined,
  ) {}

  /** Gives `undefined` if the resource has no cursor. */
  static async read(plan: TablePlan, id: ResourceId, catalog: Catalog): Promise<CursorBoundary | undefined> {
    const root = plan.ancestry.at(-1) ?? plan;
    const { options } = root.spec;
    const path = options.incremental?.cursor;
    if (path === undefined) return undefined;
    const boundary = new CursorBoundary(new CursorOrder(path, options, Date.now()), options.columns?.[path]?.unit);
    const document = parseState(catalog.findState(id));
    const { cursor } = (root === plan ? document : document.ancestors?.[root.name]) ?? {};
    if (cursor?.path !== path || boundary.order.end) return boundary;

    boundary.hasStarted = true;
    boundary.last = toOrderedValue(cursor.values['']);
    boundary.knowsAllNulls = !cursor.extras?.['']?.hasUnhashedNulls;
    const prefix = root === plan ? '' : SEEN_PREFIX.ancestor(root.name);
    const scopes = ['', SEEN_PREFIX.otherRows, SEEN_PREFIX.nullRows].map((scope) => prefix + scope);
    const addEntry = ([scope, entry]: SeenEntry): void => {
      if (!scopes.includes(scope)) return;
      const [hashes = '', ...words] = entry.split(' ');
      if (scope === prefix) boundary.knowsAllAtLast = cursor.extras?.['']?.unhashedUpTo === undefined;
      boundary.loadedRows.add(parseEntry(hashes).hash);
      const value = words.length > 0 ? parseOrderedValue(words.join(' ')) : undefined;
      if (value) boundary.loadedValues.add(hashText(orderedValueId(value)));
    };
    // A comparison's catalog has no waiting packages, so no page clears a scope.
    await catalog.readSeen(id, ({ add }) => add.forEach(addEntry));
    return boundary;
  }

  /** Whether no row with this value has loaded yet, so that the next run will take it. */
  isAhead(value: OrderedValue | undefined): boolean {
    if (!value || !this.hasStarted) return false;
    const isBeyond = !this.last || this.order.compare(value, this.last) > 0;
    return isBeyond && !this.loadedValues.has(hashText(orderedValueId(value)));
  }

  /** Whether a row has come or changed since the last run. `readRow` is called only if its value cannot tell. */
  isNewer(value: OrderedValue | undefined, readRow: () => unknown): boolean {
    if (!this.hasStarted) return false;
    if (!value) return this.knowsAllNulls && !this.loadedRows.has(hashRow(readRow()));
    const side = this.last ? this.order.compare(value, this.last) : 1;
    if (!(side >= 0) || (side === 0 && !this.knowsAllAtLast)) return false;
    return this.isAhead(value) || !this.loadedRows.has(hashRow(readRow()));
  }

  /** Whether the source is read only between some values. */
  get hasRange(): boolean {
    return this.order.initial !== undefined || this.order.end !== undefined;
  }

  /** Whether a stored row's cursor lies where the source is not read. Gives `undefined` if the value cannot tell. */
  isOutside(stored: unknown): boolean | undefined {
    const { order, unit } = this;
    let value = toOrderedValue(stored);
    if (!value) return false;
    const countsUnits = unit && value.kind === 'time' && (order.initial ?? order.end)?.kind === 'number';
    if (countsUnits) value = { ...value, kind: 'number', key: Number(value.key) / MICROS_PER_UNIT[unit] };
    const afterStart = order.initial ? order.compare(value, order.initial) : 1;
    const afterEnd = order.end ? order.compare(value, order.end) : -1;
    return Number.isNaN(afterStart + afterEnd) ? undefined : afterStart < 0 || afterEnd >= 0;
  }
}
