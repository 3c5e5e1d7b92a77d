// A call is a resource's work for one input. It invokes the user's function once, or several times where the tables
// that it feeds need different `ctx.state` or different files.
import {
  keyList,
  PipelineError,
  type InternalReadContext,
  type Invocation,
  type OpenTransactions,
  type ResourceContext,
  type TransformerCall,
} from '@millrace/core';
import type { Cursor } from '../../incremental/cursor.js';
import { FileListing, FileRound, type ReloadedGroup } from '../../incremental/file-listing.js';
import { combineTransactions } from '../../incremental/late-rows.js';
import { toTableSet, type Position } from '../../incremental/position.js';
import { canonicalText, hashRow } from '../../incremental/row-hash.js';
import type { CallInput } from '../../lineage/call-inputs.js';
import type { RowEvent } from '../../lineage/lineage.js';
import type { TablePlan, TableSet } from '../../lineage/table-plan.js';
import { isNull, valueAt } from '../../normalize/values/plain-values.js';
import type { RunningResource } from './running-resource.js';

/** An incremental transformer keeps a cursor for each row of its parent. This gives the name that it is kept under. */
function toCursorScope(parentRow: unknown, parent: TablePlan): string {
  const { primaryKey, columns } = parent.spec.options;
  const values = keyList(primaryKey).map((path) => {
    const value = valueAt(parentRow, path);
    if (!isNull(value) || columns?.[path]?.nullable) return value;
    throw new PipelineError(
      'BAD_ROW',
      `A parent row has no "${path}", so this transformer cannot keep a cursor for it.`,
    );
  });
  return canonicalText(values);
}

/**
 * The cursor whose bound comes first. The source starts there, and the other cursors drop the rows that they have had.
 */
function findEarliest(cursors: readonly Cursor[], bound: 'start' | 'lowest'): Cursor | undefined {
  let earliest: Cursor | undefined;
  for (const cursor of cursors) {
    const value = cursor[bound];
    // A cursor without a bound wants every row.
    if (!value) return cursor;
    const earliestValue = earliest?.[bound];
    if (!earliestValue || cursor.order.compare(value, earliestValue) < 0) earliest = cursor;
  }
  return earliest;
}

/** One invocation of a resource's function, for tables that have the same `ctx.state` and need the same files. */
export class RunningInvocation implements Invocation {
  readonly context: ResourceContext;
  readonly files: FileRound;
  /** Whether a step such as `.limit()` stopped reading before the source had ended. */
  isCutShort = false;
  /** The files that loaded again, each of which replaces its group of rows. `end` sets it, to be read once. */
  reloadedGroups: Iterable<ReloadedGroup> = [];
  private readonly groupTargets: TableSet;
  private readContext: InternalReadContext | undefined;

  constructor(
    private readonly resource: RunningResource,
    private readonly call: RunningCall,
    readonly listing: FileListing,
    private readonly cursors: readonly Cursor[],
  ) {
    const { positions } = listing;
    const earliest = findEarliest(cursors, 'start');
    this.files = new FileRound(listing);
    this.groupTargets = toTableSet(positions);
    const state = positions[0]?.state ?? {};
    this.context = resource.createUserContext(state, earliest?.start?.value, earliest?.order.end?.value);
    // Its cursors' ranges are those of this moment. Without any, most transformers never need it.
    if (cursors.length > 0 || !resource.plan.parent) this.readContext = this.createReadContext();
  }

  get read(): InternalReadContext {
    return (this.readContext ??= this.createReadContext());
  }

  private createReadContext(): InternalReadContext {
    const { resource, call, cursors } = this;
    return resource.createReadContext({
      loadedFiles: this.files,
      // A `validate` step comes after the cursor, so the range holds for the source's own rows.
      cursor: findEarliest(cursors, 'lowest')?.range,
      savedCursor: cursors.find(({ rules }) => rules.isResumed)?.range,
      openTransactions: cursors.length > 0 ? (open) => call.noteOpenTransactions(open) : undefined,
      stoppedEarly: () => (this.isCutShort = true),
      badRow: (bad) => resource.badRows.reject(bad, 'BAD_ROW', call.identifyBadRow(this, bad.position), true),
    });
  }

  /** The tables that its rows are for. */
  get targets(): TableSet {
    return this.files.targets ?? this.groupTargets;
  }

  /** The positions of those tables. */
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
    this.reloadedGroups = this.files.listReloadedGroups();
    await this.resource.noteFilesRead(this.files);
  }
}

/** The whole reading of a unit's resource, or a transformer's work for one input. */
export class RunningCall implements TransformerCall {
  /** The invocations that have begun, and that the writer has not finished with. */
  readonly openInvocations: RunningInvocation[] = [];
  private events: readonly RowEvent[];
  // A transformer has a call for each row, so these two are made only when they are needed.
  private cursors: Map<Position, Cursor> | undefined;
  private scope: string | undefined;
  private openTransactions: OpenTransactions | undefined;

  constructor(
    private readonly resource: RunningResource,
    readonly callInput: CallInput,
  ) {
    this.events = callInput.events;
    resource.keylessGroups?.noteCall(callInput);
  }

  get input(): unknown {
    return this.callInput.value;
  }

  get isTracked(): boolean {
    if (this.callInput.events.length > 0 || this.resource.plan.hasCursor) return true;
    return this.openInvocations.some(({ files }) => files.isUsed);
  }

  position(): string | undefined {
    return this.callInput.position?.();
  }

  *invocations(): Generator<RunningInvocation> {
    const { plan, signal, stateGroups } = this.resource;
    for (const group of stateGroups) {
      const positions = group.filter(({ table }) => table.bit & this.callInput.targets);
      if (positions.length === 0) continue;
      const cursors = plan.hasCursor ? positions.flatMap((position) => this.openStartCursor(position) ?? []) : [];
      const listing = new FileListing(plan, positions, signal, this.resource.services.settings.memoryLimit);
      do {
        const invocation = new RunningInvocation(this.resource, this, listing, cursors);
        this.openInvocations.push(invocation);
        yield invocation;
      } while (listing.hasMore);
    }
  }

  /** What happened to ancestor rows before this call's first row. Later calls of this method give nothing. */
  takeEvents(): readonly RowEvent[] {
    const { events } = this;
    if (events.length > 0) this.events = [];
    return events;
  }

  /** The cursor that judges this call's rows for one table. */
  getCursor(position: Position): Cursor | undefined {
    this.cursors ??= new Map();
    const known = this.cursors.get(position);
    if (known) return known;
    const cursor = position.openCursor(this.cursorScope);
    if (cursor) this.cursors.set(position, cursor);
    if (this.openTransactions) cursor?.noteOpenTransactions(this.openTransactions);
    return cursor;
  }

  noteOpenTransactions(open: OpenTransactions): void {
    this.openTransactions = combineTransactions(this.openTransactions, open);
    for (const cursor of this.cursors?.values() ?? []) cursor.noteOpenTransactions(open);
  }

  /** Call it once all the rows that its invocations have given are written. */
  saveCursors(): void {
    for (const { isCutShort, positions } of this.openInvocations) {
      if (isCutShort) for (const position of positions) this.cursors?.get(position)?.checkCutShort();
    }
    for (const [position, cursor] of this.cursors ?? []) {
      position.saveCursor(this.cursorScope, cursor);
      if (!cursor.isUnordered) continue;
      const { path, rowOrder } = cursor.order;
      this.resource.warn(
        `The rows are not sorted by "${path}" as rowOrder: '${rowOrder}' promises, ` +
          'so each run reads them to their end. Remove "rowOrder".',
      );
    }
  }

  /**
   * Gives the text that tells a bad row from an equal one elsewhere, so that it is quarantined once however often it is
   * read. Gives `undefined` where each run adds all its rows again, and so its bad rows too.
   */
  identifyBadRow(invocation: RunningInvocation | undefined, position: string): string | undefined {
    const { plan } = this.resource;
    const { lineage, value, lineagesByKey } = this.callInput;
    const hasOneParentRow = plan.parent && !plan.spec.batch && !lineagesByKey;
    const parentKey = hasOneParentRow ? (lineage?.primaryKey ?? hashRow(value)) : '';
    if (invocation?.files.isUsed && !plan.hasCursor) return `${parentKey} ${position}`;
    const addsAllRowsAgain = plan.disposition === 'append' && !plan.ancestry.some(({ hasCursor }) => hasCursor);
    return addsAllRowsAgain ? undefined : parentKey;
  }

  /**
   * The cursor that tells the source where to start. A transformer's calls run ahead of the writing of their rows, and
   * an earlier call may yet move the same cursor, so this one is only a copy. `getCursor` judges the rows later.
   */
  private openStartCursor(position: Position): Cursor | undefined {
    return this.resource.plan.parent ? position.openCursor(this.cursorScope) : this.getCursor(position);
  }

  /** The name under which its cursors are kept. */
  get cursorScope(): string {
    const { parent } = this.resource.plan;
    this.scope ??= parent ? toCursorScope(this.callInput.value, parent) : '';
    return this.scope;
  }
}
