// Decides, for each row of a page, which tables it is for. That is all but the checks that writing the row makes.
import { toRowsPage, pageLength, type CallRows, type ErrorCode } from '@millrace/core';
import type { Cursor, CursorSelection } from '../../incremental/cursor.js';
import { toOrderedValue } from '../../incremental/ordered-value.js';
import type { Position } from '../../incremental/position.js';
import { isGroupedByParent } from '../../lineage/parent-groups.js';
import { keyText } from '../../incremental/row-hash.js';
import { NO_ROWS, type Lineage, type PlacedEvent, type RowEvent, type ParentPage } from '../../lineage/lineage.js';
import type { TableSet, KeyKind } from '../../lineage/table-plan.js';
import { checkRequired } from '../../normalize/schema/declarations.js';
import { markerProblem, readMarker } from '../../normalize/values/delete-markers.js';
import { isNull, RowProblem, valueAt } from '../../normalize/values/plain-values.js';
import { keepRows, rowReader, valueReader, type LocatedPage } from '../page-rows.js';
import type { RunningCall, RunningInvocation } from '../scheduling/running-call.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import { validatePage } from './validate.js';

/** The rows of the page that one call gave. */
interface CallSpan {
  readonly call: RunningCall;
  readonly reading: RunningInvocation | undefined;
  readonly start: number;
  readonly end: number;
}

/** A row's place is its index in the page as it arrived. Its index is that in `rows`, which loses the rows that fail. */
export class PageScreening {
  /** The rows that are still wanted, after `validate`. */
  rows: LocatedPage;
  /** The place of each. */
  places: number[];
  /** By place. */
  readonly rowTargets: TableSet[];
  readonly lineages: (Lineage | undefined)[] = [];
  /** The ancestors' events, before places. */
  readonly events: PlacedEvent[] = [];
  /** Under `scd2`: the keys of the bad rows that were meant for the resource's own table. */
  readonly sparedKeys: unknown[][] = [];
  private readonly spans: CallSpan[] = [];
  private readonly selections: [Cursor, CursorSelection][] = [];
  private readonly failed = new Set<number>();
  private readonly deleted = new Set<number>();
  private readonly sparings: RowEvent[] = [];
  private readonly arrivedRowAt: (place: number) => unknown;
  private reader: { rows: LocatedPage; read: (index: number) => unknown } | undefined;

  constructor(
    private readonly resource: RunningResource,
    private readonly arrived: LocatedPage,
    origins: readonly CallRows[],
  ) {
    this.rows = arrived;
    this.arrivedRowAt = rowReader(arrived.page);
    this.rowTargets = new Array<TableSet>(pageLength(arrived.page));
    this.places = Array.from(this.rowTargets.keys());
    let start = 0;
    for (const origin of origins) {
      const span = {
        call: origin.call as RunningCall,
        reading: origin.invocation as RunningInvocation | undefined,
        start,
        end: start + origin.count,
      };
      this.spans.push(span);
      this.rowTargets.fill(span.reading?.targets ?? 0n, start, span.end);
      for (const event of span.call.takeEvents()) this.events.push({ before: start, event });
      start = span.end;
    }
  }

  async check(): Promise<void> {
    const { plan, spec } = this.resource;
    if (plan.hasCursor) this.applyCursors();
    if (spec.options.validate) {
      const reject = (index: number, reason: string): void => this.reject(index, reason);
      const valid = await validatePage(spec.options.validate, toRowsPage(this.rows.page), this.rows.locate, reject);
      this.places = valid.indices.map((index) => this.places[index]!);
      this.rows = valid;
    }
    if (plan.links.length > 0) this.findLineages();
    if (this.resource.keysToCheck.length > 0) this.checkKeys();
    if (this.resource.markers.length > 0) this.readMarkers();
    if (this.resource.revised.length > 0) this.places.forEach((_, index) => this.dropOutranked(index));
    this.narrow();
  }

  /** Fails the load, or quarantines the row at an index. */
  reject(index: number, reason: string, code?: ErrorCode): void {
    this.rejectAt(this.places[index]!, reason, code);
  }

  /** For a row that a contract leaves out. */
  discard(index: number): void {
    this.fail(this.places[index]!);
  }

  /** Call it once the rows are written. It moves the cursors, and gives the rows for the resource's transformers. */
  conclude(): ParentPage {
    const hasLoaded = (place: number): boolean => !this.failed.has(place);
    for (const [cursor, selection] of this.selections) cursor.advance(selection, this.arrivedRowAt, hasLoaded);
    if (this.resource.revised.length > 0)
      this.places.forEach((place, index) => hasLoaded(place) && this.noteRevision(index));
    return this.resource.plan.children.length > 0 ? this.trace() : NO_ROWS;
  }

  private rejectAt(place: number, reason: string, code?: ErrorCode): void {
    if (this.failed.has(place)) return;
    const { call, reading } = this.spans.find(({ end }) => place < end) ?? {};
    const bad = { position: this.arrived.locate(place), reason, row: this.arrivedRowAt(place) };
    this.resource.badRows.reject(bad, code, call?.identify(reading, bad.position));
    this.fail(place);
  }

  private fail(place: number): void {
    const { plan } = this.resource;
    const targets = this.spans.find(({ end }) => place < end)?.reading?.targets ?? 0n;
    this.failed.add(place);
    this.rowTargets[place] = 0n;
    if (plan.disposition !== 'scd2') return;
    const kind = plan.key('primaryKey').length > 0 ? 'primaryKey' : 'mergeKey';
    const row = this.arrivedRowAt(place);
    const values = plan.key(kind).map((path) => valueAt(row, path));
    if (values.every(isNull)) return;
    if (targets & plan.bit) this.sparedKeys.push(values);
    this.sparings.push({ type: 'spared', plan, kind, key: this.resource.keyOfRow(kind, row), targets });
  }

  /** Takes the rows that no table wants out of `rows`. */
  private narrow(): void {
    const isWanted = (place: number): boolean => this.rowTargets[place] !== 0n;
    if (this.places.every(isWanted)) return;
    const indices = [...this.places.keys()].filter((index) => isWanted(this.places[index]!));
    this.rows = keepRows(this.rows, indices);
    this.places = this.places.filter(isWanted);
  }

  private applyCursors(): void {
    const valueAt = valueReader(this.arrived.page, this.resource.spec.options.incremental?.cursor ?? '');
    const reject = (place: number, reason: string): void => this.rejectAt(place, reason);
    for (const { call, reading, start, end } of this.spans) {
      this.rowTargets.fill(0n, start, end);
      for (const position of reading?.positions ?? []) {
        const cursor = call.cursorFor(position);
        if (!cursor) continue;
        const { bit } = position.table;
        const selection = cursor.select({ start, end, valueAt, rowAt: this.arrivedRowAt, reject });
        this.selections.push([cursor, selection]);
        for (const place of selection.indices)
          this.rowTargets[place] = this.rowTargets[place] ? this.rowTargets[place] | bit : bit;
      }
    }
    for (const place of this.failed) this.rowTargets[place] = 0n;
    this.narrow();
  }

  private findLineages(): void {
    const rowAt = rowReader(this.rows.page);
    const { parentKey = [], follows } = this.resource.spec;
    let span = 0;
    this.places.forEach((place, index) => {
      while (this.spans[span]!.end <= place) span++;
      const { lineage, lineagesByKey, value: parentRow } = this.spans[span]!.call.source;
      if (!lineagesByKey) {
        if (follows || isGroupedByParent(this.resource.plan, rowAt(index), parentRow)) this.lineages[place] = lineage;
        return;
      }
      const key = keyText(parentKey.map((path) => valueAt(rowAt(index), path)));
      if (lineagesByKey.has(key)) this.lineages[place] = lineagesByKey.get(key);
      else
        this.reject(
          index,
          `Its "parentKey" is ${key.slice(0, 80)}, and no row of the page that it was called with has that key.`,
        );
    });
  }

  private checkKeys(): void {
    const rowAt = rowReader(this.rows.page);
    for (const index of this.places.keys()) {
      try {
        for (const declaration of this.resource.keysToCheck) checkRequired(rowAt(index), declaration);
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        this.reject(index, error.message);
      }
    }
  }

  private readMarkers(): void {
    for (const declaration of this.resource.markers) {
      const markerAt = valueReader(this.rows.page, declaration.path);
      this.places.forEach((place, index) => {
        const deletes = readMarker(markerAt(index), declaration);
        if (deletes === undefined) this.reject(index, markerProblem(markerAt(index), declaration));
        else if (deletes) this.deleted.add(place);
      });
    }
  }

  /** Takes a row from the tables that have had a later revision of it. Gives the positions of the others. */
  private dropOutranked(index: number): Position[] {
    const place = this.places[index]!;
    const { key, revision } = this.revisionAt(index);
    return this.resource.revised.filter(({ table, revisions }) => {
      const targets = this.rowTargets[place] ?? 0n;
      if (!(targets & table.bit)) return false;
      const isOutranked = revisions?.isOutranked(key, revision) === true;
      // What feeds on a follower's rows has no use for this row either.
      if (isOutranked) this.rowTargets[place] = targets & ~(table === this.resource.plan ? table.bit : table.subtree);
      return !isOutranked;
    });
  }

  /** A row earlier in the page may outrank this one too, which shows only once that has loaded. */
  private noteRevision(index: number): void {
    const { key, revision } = this.revisionAt(index);
    const isDeleted = this.deleted.has(this.places[index]!);
    for (const { revisions } of this.dropOutranked(index)) revisions?.note(key, revision, isDeleted);
  }

  private revisionAt(index: number): { key: string; revision: ReturnType<typeof toOrderedValue> } {
    const row = this.currentRowAt(index);
    return {
      key: this.resource.keyOfRow('primaryKey', row),
      revision: toOrderedValue(valueAt(row, this.resource.sortPath)),
    };
  }

  private currentRowAt(index: number): unknown {
    if (this.reader?.rows !== this.rows) this.reader = { rows: this.rows, read: rowReader(this.rows.page) };
    return this.reader.read(index);
  }

  private trace(): ParentPage {
    const { plan, followedKeys, replacedTargets } = this.resource;
    const descendants = plan.subtree & ~plan.bit;
    const events: PlacedEvent[] = this.sparings.map((event) => ({ before: 0, event }));
    const indices: number[] = [];
    const rowTargets: TableSet[] = [];
    const lineages: (Lineage | undefined)[] = [];
    let next = 0;
    const passEvents = (upTo: number): void => {
      for (let placed = this.events[next]; placed && placed.before <= upTo; placed = this.events[++next])
        events.push({ before: indices.length, event: placed.event });
    };
    this.places.forEach((place, index) => {
      passEvents(place);
      let targets = (this.rowTargets[place] ?? 0n) & descendants;
      if (!targets) return;
      const keys: Partial<Record<KeyKind, string>> = {};
      for (const kind of followedKeys) {
        const key = (keys[kind] = this.resource.keyOfRow(kind, this.currentRowAt(index)));
        if (targets & replacedTargets)
          events.push({ before: indices.length, event: { type: 'replaced', plan, kind, key, targets } });
      }
      if (this.deleted.has(place)) targets &= ~replacedTargets;
      // A deleted row stays in the page, so that a page's transformer can tell that an earlier version of it is gone.
      indices.push(index);
      rowTargets.push(targets);
      lineages.push(followedKeys.length > 0 ? { plan, parent: this.lineages[place], ...keys } : this.lineages[place]);
    });
    passEvents(Infinity);
    return { page: keepRows(this.rows, indices).page, rowTargets, lineages, events };
  }
}
