// One table of a unit in a comparison: it makes entries of the source's rows, and has the stored ones read.
import { estimateBytes, pageLength, type ResourceId, type RowsPage } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { keepRows, rowReader, valueReader } from '../extract/page-rows.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { toOrderedValue } from '../incremental/ordered-value.js';
import { parseState } from '../incremental/state-document.js';
import type { Lineage } from '../lineage/lineage.js';
import type { TablePlan } from '../lineage/table-plan.js';
import { CELL_BYTES } from '../normalize/row-walk.js';
import { isNull, valueAt } from '../normalize/values/plain-values.js';
import { flattenFields, openComparedTable, type ComparedField, type ComparedTable } from './compared-schema.js';
import { CursorBoundary } from './cursor-boundary.js';
import { ENTRY, NEWER, type EntryBlock } from './entry-file.js';
import type { CompareDependencies } from './reread.js';
import { RowSums } from './row-sums.js';
import { SourceDigester } from './source-digest.js';
import { countRootRows, StoredRows } from './stored-table.js';
import { hashKeys, listKeyParts, toLabel, toLink, type KeyPart, type KeyPlan } from './table-key.js';

/** Whether whole rows are compared, or only which keys there are. */
export type Depth = 'values' | 'keys';

export interface ComparedRowsRequest {
  readonly name: string;
  readonly id: ResourceId;
  readonly plan: TablePlan;
  readonly key: KeyPlan;
  readonly depth: Depth;
}

/** What a row's key and its entry take, beside its values. */
const ROW_BYTES = 64;

function findLineage(lineage: Lineage | undefined): Lineage | undefined {
  return lineage?.parent ? findLineage(lineage.parent) : lineage;
}

/** The hashes of some rows' keys, and the values that they were made of. */
interface HashedKeys {
  readonly keys: Int32Array;
  readonly values: unknown[][];
}

export class ComparedRows {
  readonly name: string;
  readonly plan: TablePlan;
  readonly key: KeyPlan;
  readonly keyParts: readonly KeyPart[];
  /** How many of the source's rows have had a key, and how many have lacked one. */
  keyedRows = 0;
  keylessRows = 0;
  private readonly digester: SourceDigester | undefined;
  private rowBytes: number;
  /** A number for each row that a follower's rows have come from, since two may have one key. */
  private readonly parentNumbers = new WeakMap<Lineage, number>();
  private parentCount = 0;

  private constructor(
    { name, plan, key, depth }: ComparedRowsRequest,
    private readonly table: ComparedTable,
    readonly stored: StoredRows | undefined,
    readonly boundary: CursorBoundary | undefined,
    readonly linkScope: string,
    { settings }: CompareDependencies,
  ) {
    this.name = stored ? table.name : name;
    this.plan = plan;
    this.key = key;
    this.keyParts = listKeyParts(key, table);
    this.digester = depth === 'values' ? new SourceDigester(table, plan.spec.options, settings) : undefined;
    this.rowBytes = ROW_BYTES + (this.digester ? flattenFields(table.object.fields).length * CELL_BYTES : 0);
  }

  static async open(
    request: ComparedRowsRequest,
    catalog: Catalog,
    services: CompareDependencies,
  ): Promise<ComparedRows> {
    const { name, id, plan } = request;
    const table = openComparedTable(name, catalog.findSchema(name), plan.spec.options);
    const stored = await StoredRows.open(table, plan, id, catalog, services);
    const boundary = await CursorBoundary.read(plan, id, catalog);
    const linkScope = parseState(catalog.findState(id)).writing?.linkScope ?? '';
    return new ComparedRows(request, table, stored, boundary, linkScope, services);
  }

  /** The top-level fields whose values count. Ask once the source has been read. */
  get fields(): ComparedField[] {
    return this.digester?.comparedFields ?? [];
  }

  /** The stored columns and nested tables that the source no longer has. */
  get uncompared(): string[] {
    const compared = new Set(this.fields);
    const others = flattenFields(this.table.object.fields.filter((field) => !compared.has(field)));
    return others.flatMap(({ columns, items }) => [...columns, ...(items ? [items] : [])].map(({ name }) => name));
  }

  /** Call it before each reading of the source. */
  resetCounts(): void {
    this.keyedRows = 0;
    this.keylessRows = 0;
  }

  /** Hashes the keys of the rows at some indices of a screened page. */
  hashOwnKeys(screening: PageScreening, indices: readonly number[]): HashedKeys {
    const { link, paths } = this.key;
    if (link) {
      const readKey = (index: number): string =>
        findLineage(screening.lineages[screening.placeAt(index)])?.[link.kind] ?? '';
      return this.hashLinks(indices.map(readKey));
    }
    const values = paths.map((path) => indices.map(valueReader(screening.rows.page, path)).map(toLabel));
    return { keys: hashKeys(this.keyParts, values), values };
  }

  /** For a follower: hashes the links that it has to parent rows with these key texts. */
  hashLinks(parentKeys: readonly string[]): HashedKeys {
    const values = [parentKeys.map((key) => toLink(this.linkScope, key))];
    return { keys: hashKeys(this.keyParts, values), values };
  }

  /** For a follower: hashes its links to all the rows of a page of its unit's resource. */
  hashParentKeys(screening: PageScreening, { screeningRules, plan }: RunningResource): Int32Array {
    const rowAt = rowReader(screening.rows.page);
    return this.hashLinks(
      screening.places.map((_, index) => screeningRules.readKey(plan.identifyingKind, rowAt(index))),
    ).keys;
  }

  /** Makes the entries of the rows at some indices of a screened page. */
  enterRows(screening: PageScreening, indices: readonly number[], resource: RunningResource): EntryBlock {
    const { page } = keepRows(screening.rows, indices);
    const { keys, values } = this.hashOwnKeys(screening, indices);
    const digests = this.digester?.digest(page);
    const places = indices.map((index) => screening.placeAt(index));
    const kinds = this.flagNewer(screening, places, resource);
    places.forEach((place, row) => {
      if (screening.deletedPlaces.has(place)) kinds[row]! |= ENTRY.deleted;
      else if (digests?.discarded.has(row)) kinds[row]! |= ENTRY.ignored;
      if (values.every((part) => isNull(part[row]))) this.keylessRows++;
      else this.keyedRows++;
    });
    if (this.digester) this.noteRowSize(page);
    const readLabels = (path: string): unknown[] => indices.map(valueReader(screening.rows.page, path)).map(toLabel);
    const cursors = this.digester ? undefined : screening.readCursorValues();
    return {
      kinds,
      keys,
      contents: countRootRows(digests?.sums ?? new RowSums(indices.length)),
      versions: this.numberParents(screening, places),
      labels: {
        key: values,
        cursor: cursors && places.map((place) => cursors[place]?.value),
        rank: this.key.dedupOrder && readLabels(resource.screeningRules.sortPath),
      },
    };
  }

  /** Makes the entries of a page that no screening applies to, as those of a change log's table. */
  enterPage(page: RowsPage): EntryBlock {
    const key = this.readKeyValues(page.rows);
    const digests = this.digester?.digest(page);
    const kinds = new Uint8Array(page.rows.length);
    for (const row of digests?.discarded ?? []) kinds[row] = ENTRY.ignored;
    this.keyedRows += kinds.length;
    this.noteRowSize(page);
    const contents = countRootRows(digests?.sums ?? new RowSums(kinds.length));
    return { kinds, keys: hashKeys(this.keyParts, key), contents, labels: { key } };
  }

  /** Makes the entries which say that the keys of these rows have changed since the last run. */
  enterChangedKeys(rows: readonly unknown[]): EntryBlock {
    const kinds = new Uint8Array(rows.length).fill(ENTRY.parent | NEWER);
    return createEntries(kinds, hashKeys(this.keyParts, this.readKeyValues(rows)));
  }

  /** Makes the entries of a page's bad rows. The source has their keys, whatever else is wrong with them. */
  enterBadRows(screening: PageScreening): EntryBlock {
    const rows = this.key.link ? [] : [...screening.failedPlaces].map(screening.arrivedRowAt);
    const key = this.readKeyValues(rows);
    return createEntries(new Uint8Array(rows.length).fill(ENTRY.bad), hashKeys(this.keyParts, key), key);
  }

  /** For a follower: makes the entries that name its keys, of a page of its unit's resource. */
  enterParents(screening: PageScreening, root: RunningResource): EntryBlock {
    const { places, rows } = screening;
    const kinds = this.flagNewer(screening, places, root).map((flag) => flag | ENTRY.parent);
    const key = this.key.paths.map((path) => Array.from(places.keys(), valueReader(rows.page, path)).map(toLabel));
    return createEntries(kinds, this.hashParentKeys(screening, root), key);
  }

  async readStored(take: (block: EntryBlock) => void, condition?: string): Promise<void> {
    const { keyParts, fields, rowBytes, plan } = this;
    const boundary = plan.parent ? undefined : this.boundary;
    await this.stored?.read(
      { keyParts, fields, rowBytes, boundary, condition, hasVersions: this.key.keeps === 'any' },
      take,
    );
  }

  /** Gives a list for each part of the key. */
  private readKeyValues(rows: readonly unknown[]): unknown[][] {
    return this.key.paths.map((path) => rows.map((row) => toLabel(valueAt(row, path))));
  }

  /** Gives `NEWER` or 0 for each place. A transformer's row is as new as the row that it was called with. */
  private flagNewer(screening: PageScreening, places: readonly number[], { plan }: RunningResource): Uint8Array {
    const { boundary } = this;
    const flags = new Uint8Array(places.length);
    if (!boundary || plan.ancestry.length > 2) return flags;
    const cursors = plan.parent ? [] : screening.readCursorValues();
    places.forEach((place, row) => {
      const parentRow = plan.parent && screening.findSpan(place)?.call.input;
      const value = plan.parent ? toOrderedValue(valueAt(parentRow, boundary.order.path)) : cursors[place];
      const readsRows = this.digester && !plan.parent;
      const isNewer = readsRows
        ? boundary.isNewer(value, () => screening.arrivedRowAt(place))
        : boundary.isAhead(value);
      if (isNewer) flags[row] = NEWER;
    });
    return flags;
  }

  /** A parent row that comes again replaces the rows that followed from it. Rows that share a merge key do not. */
  private numberParents({ lineages }: PageScreening, places: readonly number[]): Int32Array | undefined {
    if (this.key.link?.kind !== 'primaryKey') return undefined;
    return Int32Array.from(places, (place) => {
      const parent = findLineage(lineages[place]);
      if (parent && !this.parentNumbers.has(parent)) this.parentNumbers.set(parent, ++this.parentCount);
      return (parent && this.parentNumbers.get(parent)) ?? 0;
    });
  }

  /** The stored rows are about as large as the source's, which sizes the pages that they are read in. */
  private noteRowSize(page: PageScreening['rows']['page']): void {
    const length = pageLength(page);
    if (length === 0) return;
    const bytes = page.kind === 'arrow' ? page.batch.data.byteLength / length : estimateBytes(page.rows[length >> 1]);
    this.rowBytes = Math.max(this.rowBytes, ROW_BYTES + bytes);
  }
}

/** Makes entries that have no content. */
export function createEntries(kinds: Uint8Array, keys: Int32Array, key?: unknown[][]): EntryBlock {
  return { kinds, keys, contents: new Int32Array(2 * kinds.length), labels: { key } };
}
