// Decides, for each row of a page, which tables it is for. It applies the cursor, `validate`, the delete markers and
// `dedupSort`. Types and schema contracts are checked later, as the row is written.
import { pageLength, toRowsPage, type CallRows, type ErrorCode } from '@millrace/core';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Cursor, CursorSelection } from '../../incremental/cursor.js';
import { toOrderedValue, type OrderedValue } from '../../incremental/ordered-value.js';
import type { Position } from '../../incremental/position.js';
import { hashRow, keyText } from '../../incremental/row-hash.js';
import { NO_ROWS, type Lineage, type ParentPage, type PlacedEvent, type RowEvent } from '../../lineage/lineage.js';
import { isGroupedByParent } from '../../lineage/parent-groups.js';
import type { KeyKind, TableSet } from '../../lineage/table-plan.js';
import { checkRequired } from '../../normalize/schema/declarations.js';
import { markerProblem, readMarker } from '../../normalize/values/delete-markers.js';
import { isNull, RowProblem, valueAt } from '../../normalize/values/plain-values.js';
import { keepRows, rowReader, valueReader, type LocatedPage } from '../page-rows.js';
import type { RunningCall, RunningInvocation } from '../scheduling/running-call.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import { cursorValueReader } from './cursor-values.js';
import type { ScreeningRules } from './screening-rules.js';
import { validatePage, type ValidateRows } from './validate.js';

export type ScreenedResource = Pick<RunningResource, 'plan' | 'screeningRules' | 'badRows' | 'backfillScreen'>;

/** The places of the rows that one call gave. */
interface CallSpan {
  readonly call: RunningCall;
  readonly invocation: RunningInvocation | undefined;
  readonly start: number;
  readonly end: number;
}

/**
 * The screening of one page: `check`, then write `rows`, then `conclude`. A row has two numbers. Its place is its
 * position in the page as it arrived. Its index is its position in `rows`, which loses the rows that no table wants.
 */
export class PageScreening {
  /** The rows that are still wanted, as `validate` gave them. */
  rows: LocatedPage;
  /** By index, the place of each of those rows. */
  places: number[];
  /** By place, the tables that a row is for. */
  readonly rowTargets: TableSet[];
  /** By place, the ancestor rows that a row came from. */
  readonly lineages: (Lineage | undefined)[] = [];
  /** What has happened to the ancestors' rows. Each event comes before a place. */
  readonly events: PlacedEvent[] = [];
  /** Under `scd2`: the keys of the bad rows that were meant for the resource's own table. */
  readonly sparedKeys: unknown[][] = [];
  private readonly rules: ScreeningRules;
  private readonly spans: CallSpan[] = [];
  private readonly selections: { cursor: Cursor; selection: CursorSelection }[] = [];
  /** The places of the bad rows, and of those with a delete marker. */
  readonly failedPlaces = new Set<number>();
  readonly deletedPlaces = new Set<number>();
  private readonly sparedEvents: RowEvent[] = [];
  readonly arrivedRowAt: (place: number) => unknown;
  /** By place, for a backfill: the rows' hashes from before `validate`, which may change a row in place. */
  private earlyHashes: Map<number, string> | undefined;
  private cachedReader: { rows: LocatedPage; read: (index: number) => unknown } | undefined;

  constructor(
    private readonly resource: ScreenedResource,
    private readonly arrived: LocatedPage,
    origins: readonly CallRows[],
    /** For a masked page: validates the rows as they were before, and masks the result. */
    private readonly validateClearRows?: ValidateRows,
  ) {
    this.rules = resource.screeningRules;
    this.rows = arrived;
    this.arrivedRowAt = rowReader(arrived.page);
    this.rowTargets = new Array<TableSet>(pageLength(arrived.page));
    this.places = Array.from(this.rowTargets.keys());
    let start = 0;
    for (const origin of origins) {
      const call = origin.call as RunningCall;
      const invocation = origin.invocation as RunningInvocation | undefined;
      const end = start + origin.count;
      this.spans.push({ call, invocation, start, end });
      this.rowTargets.fill(invocation?.targets ?? 0n, start, end);
      for (const event of call.takeEvents()) this.events.push({ before: start, event });
      start = end;
    }
  }

  /** Leaves in `rows` those that are to be written. */
  async check(): Promise<void> {
    const { plan } = this.resource;
    const { validate } = plan.spec.options;
    if (plan.hasCursor) this.applyCursors();
    if (validate) await this.validate(validate);
    if (plan.links.length > 0) this.findLineages();
    if (this.rules.keysToCheck.length > 0) this.checkKeys();
    if (this.rules.markers.length > 0) this.readMarkers();
    if (this.rules.revisedPositions.length > 0) this.places.forEach((place, index) => this.dropOutranked(place, index));
    this.removeUnwanted();
  }

  /** Whether every row in `rows` is for a table. */
  areAllRowsFor(table: TableSet): boolean {
    return this.places.every((place) => this.rowTargets[place]! & table);
  }

  /** By place, the cursor's value in each row that it let through. */
  readCursorValues(): (OrderedValue | undefined)[] {
    const values = new Array<OrderedValue | undefined>(this.rowTargets.length);
    for (const { selection } of this.selections)
      selection.indices.forEach((place, at) => (values[place] = selection.values[at]));
    return values;
  }

  /** Fails the load, or quarantines the row at an index. */
  reject(index: number, reason: string, code?: ErrorCode): void {
    this.rejectPlace(this.placeAt(index), reason, code);
  }

  /** Notes that a contract has left out the row at an index. */
  discard(index: number): void {
    this.fail(this.placeAt(index));
  }

  /** Call it once the rows are written. It moves the cursors, and gives the rows for the resource's transformers. */
  conclude(): ParentPage {
    const hasLoaded = (place: number): boolean => !this.failedPlaces.has(place);
    for (const { cursor, selection } of this.selections) cursor.advance(selection, this.arrivedRowAt, hasLoaded);
    if (this.rules.revisedPositions.length > 0) {
      for (const [index, place] of this.places.entries()) if (hasLoaded(place)) this.noteRevision(place, index);
    }
    return this.resource.plan.children.length > 0 ? this.toParentPage() : NO_ROWS;
  }

  private applyCursors(): void {
    const valueAt = cursorValueReader(this.arrived.page, this.resource.plan.spec.options.incremental?.cursor ?? '');
    const reject = (place: number, reason: string): void => this.rejectPlace(place, reason);
    const { rowTargets } = this;
    for (const { call, invocation, start, end } of this.spans) {
      rowTargets.fill(0n, start, end);
      for (const position of invocation?.positions ?? []) {
        const cursor = call.getCursor(position);
        if (!cursor) continue;
        const { bit } = position.table;
        const selection = cursor.select({ start, end, valueAt, rowAt: this.arrivedRowAt, reject });
        this.selections.push({ cursor, selection });
        for (const place of selection.indices) {
          // Most rows have one table, and `|` would make a new bigint for each.
          const earlier = rowTargets[place];
          rowTargets[place] = earlier ? earlier | bit : bit;
        }
      }
    }
    for (const place of this.failedPlaces) rowTargets[place] = 0n;
    this.removeUnwanted();
  }

  private async validate(validator: StandardSchemaV1): Promise<void> {
    for (const { cursor, selection } of this.selections) cursor.hashEarly(selection, this.arrivedRowAt);
    if (this.resource.backfillScreen)
      this.earlyHashes = new Map(this.places.map((place) => [place, this.hashArrivedRow(place)]));
    const reject = (index: number, reason: string): void => this.reject(index, reason);
    const valid = await (this.validateClearRows?.(validator, this.places, reject) ??
      validatePage(validator, toRowsPage(this.rows.page), this.rows.locate, reject));
    this.places = valid.indices.map((index) => this.placeAt(index));
    this.rows = valid;
  }

  /** Finds the parent row that each row came from. A call with a page of parents tells that by `parentKey`. */
  private findLineages(): void {
    const { plan } = this.resource;
    const { parentKey = [], follows } = plan.spec;
    const rowAt = rowReader(this.rows.page);
    let index = 0;
    for (const { call, end } of this.spans) {
      const { lineage, lineagesByKey, value: parentRow } = call.callInput;
      // The spans and the places both ascend, so `index` goes on from where the last span ended.
      for (; (this.places[index] ?? end) < end; index++) {
        const place = this.placeAt(index);
        if (!lineagesByKey) {
          if (follows || isGroupedByParent(plan, rowAt(index), parentRow)) this.lineages[place] = lineage;
          continue;
        }
        const row = rowAt(index);
        const key = keyText(parentKey.map((path) => valueAt(row, path)));
        if (lineagesByKey.has(key)) {
          this.lineages[place] = lineagesByKey.get(key);
        } else {
          const problem = 'no row of the page that it was called with has that key';
          this.rejectPlace(place, `Its "parentKey" is ${key.slice(0, 80)}, and ${problem}.`);
        }
      }
    }
  }

  private checkKeys(): void {
    const rowAt = rowReader(this.rows.page);
    for (const index of this.places.keys()) {
      try {
        for (const declaration of this.rules.keysToCheck) checkRequired(rowAt(index), declaration);
      } catch (error) {
        if (!(error instanceof RowProblem)) throw error;
        this.reject(index, error.message);
      }
    }
  }

  private readMarkers(): void {
    for (const declaration of this.rules.markers) {
      const markerAt = valueReader(this.rows.page, declaration.path);
      this.places.forEach((place, index) => {
        const deletes = readMarker(markerAt(index), declaration);
        if (deletes === undefined) this.rejectPlace(place, markerProblem(markerAt(index), declaration));
        else if (deletes) this.deletedPlaces.add(place);
      });
    }
  }

  /**
   * Removes from a row's targets the tables that have had a later revision of it: one with the same key and a better
   * `dedupSort` value. Gives the positions of the other tables.
   */
  private dropOutranked(place: number, index: number): Position[] {
    const { key, revision } = this.readRevision(index);
    const accepting: Position[] = [];
    for (const position of this.rules.revisedPositions) {
      const { table, revisions } = position;
      const targets = this.rowTargets[place] ?? 0n;
      if (!(targets & table.bit)) continue;
      if (revisions?.isOutranked(key, revision)) {
        // If a transformer's table refuses the row, the transformers below that one have no use for it either.
        const refusing = table === this.resource.plan ? table.bit : table.subtree;
        this.rowTargets[place] = targets & ~refusing;
      } else {
        accepting.push(position);
      }
    }
    return accepting;
  }

  /**
   * Remembers a row's revision. An earlier row of the page may outrank it too, which shows only once that has loaded.
   */
  private noteRevision(place: number, index: number): void {
    const { key, revision } = this.readRevision(index);
    const isDeleted = this.deletedPlaces.has(place);
    for (const { revisions } of this.dropOutranked(place, index)) revisions?.note(key, revision, isDeleted);
  }

  private readRevision(index: number): { key: string; revision: OrderedValue | undefined } {
    const row = this.currentRowAt(index);
    return { key: this.rules.readKey('primaryKey', row), revision: toOrderedValue(valueAt(row, this.rules.sortPath)) };
  }

  /** Takes the rows that no table wants out of `rows`. */
  removeUnwanted(): void {
    const isWanted = (place: number): boolean => this.rowTargets[place] !== 0n;
    if (this.places.every(isWanted)) return;
    const indices: number[] = [];
    this.places.forEach((place, index) => {
      if (isWanted(place)) indices.push(index);
    });
    this.rows = keepRows(this.rows, indices);
    this.places = this.places.filter(isWanted);
  }

  private rejectPlace(place: number, reason: string, code?: ErrorCode): void {
    if (this.failedPlaces.has(place)) return;
    const span = this.findSpan(place);
    const bad = { position: this.arrived.locate(place), reason, row: this.arrivedRowAt(place) };
    this.resource.badRows.reject(bad, code, span?.call.identifyBadRow(span.invocation, bad.position));
    this.fail(place);
  }

  private fail(place: number): void {
    this.failedPlaces.add(place);
    this.rowTargets[place] = 0n;
    if (this.resource.plan.disposition === 'scd2') this.spareStoredVersion(place);
  }

  /** A snapshot that lacks a row retires it. But a bad row is still in the source, and keeps its current version. */
  private spareStoredVersion(place: number): void {
    const { plan } = this.resource;
    const kind = plan.identifyingKind;
    const row = this.arrivedRowAt(place);
    const values = plan.key(kind).map((path) => valueAt(row, path));
    if (values.every(isNull)) return;
    const targets = this.findSpan(place)?.invocation?.targets ?? 0n;
    if (targets & plan.bit) this.sparedKeys.push(values);
    this.sparedEvents.push({ type: 'spared', plan, kind, key: this.rules.readKey(kind, row), targets });
  }

  /** Gathers the rows that some descendant wants, with their lineage, and with the events in their new places. */
  private toParentPage(): ParentPage {
    const { plan } = this.resource;
    const { followedKeys, replacedTargets } = this.rules;
    const descendants = plan.subtree & ~plan.bit;
    const events: PlacedEvent[] = this.sparedEvents.map((event) => ({ before: 0, event }));
    const indices: number[] = [];
    const rowTargets: TableSet[] = [];
    const lineages: (Lineage | undefined)[] = [];
    let nextEvent = 0;
    // The ancestors' events keep their order among the rows, although some rows are left out.
    const passOnEventsUpTo = (place: number): void => {
      for (let placed = this.events[nextEvent]; placed && placed.before <= place; placed = this.events[nextEvent]) {
        events.push({ before: indices.length, event: placed.event });
        nextEvent++;
      }
    };
    this.places.forEach((place, index) => {
      passOnEventsUpTo(place);
      const targets = (this.rowTargets[place] ?? 0n) & descendants;
      if (!targets) return;
      // The row's keys link its followers' new rows to it, and a `replaced` event deletes their old ones.
      const keys: Partial<Record<KeyKind, string>> = {};
      for (const kind of followedKeys) {
        const key = this.rules.readKey(kind, this.currentRowAt(index));
        keys[kind] = key;
        if (targets & replacedTargets)
          events.push({ before: indices.length, event: { type: 'replaced', plan, kind, key, targets } });
      }
      // A deleted row stays in the page, so that a `batch` transformer can tell that its earlier version is gone.
      indices.push(index);
      rowTargets.push(this.deletedPlaces.has(place) ? targets & ~replacedTargets : targets);
      lineages.push(followedKeys.length > 0 ? { plan, parent: this.lineages[place], ...keys } : this.lineages[place]);
    });
    passOnEventsUpTo(Infinity);
    return { page: keepRows(this.rows, indices).page, rowTargets, lineages, events };
  }

  hashArrivedRow(place: number): string {
    return this.earlyHashes?.get(place) ?? hashRow(this.arrivedRowAt(place));
  }

  placeAt(index: number): number {
    const place = this.places[index];
    if (place === undefined) throw new RangeError(`The page has no row at index ${index}.`);
    return place;
  }

  findSpan(place: number): CallSpan | undefined {
    return this.spans.find(({ end }) => place < end);
  }

  private currentRowAt(index: number): unknown {
    if (this.cachedReader?.rows !== this.rows) this.cachedReader = { rows: this.rows, read: rowReader(this.rows.page) };
    return this.cachedReader.read(index);
  }
}
