import {
  PipelineError,
  type TransformerCall,
  type InternalReadContext,
  type Invocation,
  type ResourceContext,
} from '@millrace/core';
import type { Cursor } from '../../incremental/cursor.js';
import { FileListing, FileRound } from '../../incremental/file-listing.js';
import type { Position } from '../../incremental/position.js';
import { canonicalText, hashRow } from '../../incremental/row-hash.js';
import type { CallInput } from '../../lineage/call-inputs.js';
import type { RowEvent } from '../../lineage/lineage.js';
import type { TableSet, TablePlan } from '../../lineage/table-plan.js';
import { isNull, valueAt } from '../../normalize/values/plain-values.js';
import type { RunningResource } from './running-resource.js';

/** The scope of the cursor that a transformer keeps for one row of its parent. */
function scopeOfParent(row: unknown, { spec: { options } }: TablePlan): string {
  const values = [options.primaryKey ?? []].flat().map((path) => {
    const value = valueAt(row, path);
    if (!isNull(value) || options.columns?.[path]?.nullable) return value;
    throw new PipelineError(
      'BAD_ROW',
      `A parent row has no "${path}", so this transformer cannot keep a cursor for it.`,
    );
  });
  return canonicalText(values);
}

/** The cursor that starts first. The source must give its rows, and the others drop what they have. */
function earliest(cursors: readonly Cursor[], point: 'start' | 'lowest'): Cursor | undefined {
  return cursors.reduce<Cursor | undefined>((first, cursor) => {
    const [own, other] = [cursor[point], first?.[point]];
    if (!first || !own) return cursor;
    return other && cursor.order.compare(own, other) < 0 ? cursor : first;
  }, undefined);
}

/** One invocation of a resource's function, for tables that have the same `ctx.state` and need the same files. */
export class RunningInvocation implements Invocation {
  readonly context: ResourceContext;
  readonly read: InternalReadContext;
  readonly files: FileRound;
  isCutShort = false;
  /** Once it has ended: the values of the `mergeKey` that are files which have loaded again. */
  reloadedGroups: FileRound['reloadedGroups'] = [];
  private readonly groupTargets: TableSet;

  constructor(
    private readonly resource: RunningResource,
    call: RunningCall,
    readonly listing: FileListing,
    private readonly cursors: readonly Cursor[],
  ) {
    const { positions } = listing;
    const first = earliest(cursors, 'start');
    this.files = new FileRound(listing);
    this.groupTargets = positions.reduce((bits, { table }) => bits | table.bit, 0n);
    this.context = resource.contextFor(positions[0]?.state ?? {}, first?.start?.value, first?.order.end?.value);
    this.read = resource.readContext({
      loadedFiles: this.files,
      // A `validate` step comes after the cursor, so the range holds for the source's own rows.
      cursor: earliest(cursors, 'lowest')?.range,
      stoppedEarly: () => (this.isCutShort = true),
      badRow: (bad) => resource.badRows.reject(bad, 'BAD_ROW', call.identify(this, bad.position)),
    });
  }

  /** The tables that its rows are for. */
  get targets(): TableSet {
    return this.files.targets ?? this.groupTargets;
  }

  get positions(): Position[] {
    return this.listing.positions.filter(({ table }) => table.bit & this.targets);
  }

  /** Whether the rows are sorted and have left the range of every table. */
  get isExhausted(): boolean {
    return this.cursors.length > 0 && this.cursors.every(({ isExhausted }) => isExhausted);
  }

  async end(): Promise<void> {
    this.files.checkEnd(this.isCutShort);
    if (!this.files.isUsed) return;
    this.reloadedGroups = this.files.reloadedGroups;
    await this.resource.noteFilesRead(this.files);
  }
}

/** The whole reading of a unit's resource, or a transformer's work for one input. */
export class RunningCall implements TransformerCall {
  /** Those that have begun, and that the writer has not finished with. */
  readonly begun: RunningInvocation[] = [];
  private events: readonly RowEvent[];
  private cursors: Map<Position, Cursor> | undefined;
  private scope: string | undefined;

  constructor(
    private readonly resource: RunningResource,
    readonly source: CallInput,
  ) {
    this.events = source.events;
  }

  get input(): unknown {
    return this.source.value;
  }

  get isTracked(): boolean {
    return (
      this.source.events.length > 0 || this.resource.plan.hasCursor || this.begun.some(({ files }) => files.isUsed)
    );
  }

  position(): string | undefined {
    return this.source.position?.();
  }

  *invocations(): Generator<RunningInvocation> {
    const { plan, signal } = this.resource;
    for (const group of this.resource.stateGroups) {
      const positions = group.filter(({ table }) => table.bit & this.source.targets);
      if (positions.length === 0) continue;
      // A transformer's calls run ahead of their writing, so these only say where to start. `cursorFor` judges the rows.
      const open = (position: Position): Cursor | undefined =>
        plan.parent ? position.openCursor(this.cursorScope) : this.cursorFor(position);
      const cursors = plan.hasCursor ? positions.flatMap((position) => open(position) ?? []) : [];
      const listing = new FileListing(plan, positions, signal);
      do {
        const reading = new RunningInvocation(this.resource, this, listing, cursors);
        this.begun.push(reading);
        yield reading;
      } while (listing.hasMore);
    }
  }

  /** The events that come before its first row. They are given once. */
  takeEvents(): readonly RowEvent[] {
    const { events } = this;
    if (events.length > 0) this.events = [];
    return events;
  }

  cursorFor(position: Position): Cursor | undefined {
    this.cursors ??= new Map();
    const cursor = this.cursors.get(position) ?? position.openCursor(this.cursorScope);
    if (cursor) this.cursors.set(position, cursor);
    return cursor;
  }

  /** Call it once all the rows that its readings have given are written. */
  saveCursors(): void {
    for (const { isCutShort, positions } of this.begun)
      if (isCutShort) for (const position of positions) this.cursors?.get(position)?.checkCutShort();
    for (const [position, cursor] of this.cursors ?? []) {
      position.saveCursor(this.cursorScope, cursor);
      const { path, rowOrder } = cursor.order;
      if (cursor.isUnordered)
        this.resource.warn(
          `The rows are not sorted by "${path}" as rowOrder: '${rowOrder}' promises, so each run reads them to their end. Remove "rowOrder".`,
        );
    }
  }

  /**
   * What tells a bad row from an equal one elsewhere, so that it is quarantined once however often it is read.
   * `undefined` where each run adds all its rows again, and so its bad rows too.
   */
  identify(reading: RunningInvocation | undefined, position: string): string | undefined {
    const { plan } = this.resource;
    const hasCursor = plan.ancestry.some((each) => each.hasCursor);
    const { lineage, value, lineagesByKey } = this.source;
    const parent = plan.parent && !plan.spec.batch && !lineagesByKey ? (lineage?.primaryKey ?? hashRow(value)) : '';
    if (reading?.files.isUsed && !plan.hasCursor) return `${parent} ${position}`;
    return hasCursor || plan.disposition !== 'append' ? parent : undefined;
  }

  private get cursorScope(): string {
    const { parent } = this.resource.plan;
    return (this.scope ??= parent ? scopeOfParent(this.source.value, parent) : '');
  }
}
