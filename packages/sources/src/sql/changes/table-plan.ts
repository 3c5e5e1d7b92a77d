// The log has no migrations. So each reading compares the catalog with a record of what has loaded, and decides which
// rows must come from a snapshot.
import {
  findMaskKind,
  PipelineError,
  type ChangeLogContext,
  type ColumnType,
  type ReadContext,
} from '@millrace/connector';
import { isDeepStrictEqual } from 'node:util';
import { fitKnownType } from '../columns.js';
import { reachesColumn } from '../default-columns.js';
import type { SqlColumn } from '../session.js';
import type { Capture, CapturedTable } from './captured-tables.js';
import type { ColumnFacts, PlannedTable } from './planned-table.js';

interface ColumnRecord extends ColumnFacts {
  readonly use: 'read' | 'masked' | 'unread';
}

/** What a position holds of each table. */
export interface TableRecord {
  /** The name that it loads under. */
  readonly name: string;
  readonly oid: number;
  readonly key: readonly string[];
  readonly deletes: string;
  readonly leaves: readonly { readonly oid: number; readonly file: number; readonly entry: number | null }[];
  readonly columns: readonly ColumnRecord[];
  /** The type of each column that has ever loaded, since the destination keeps those that were dropped. */
  readonly types: readonly (readonly [name: string, type: SqlColumn['type']])[];
}

/** No publication has this entry. */
const NO_ENTRY = 0;

/** For a table whose changes have been passed over. If it is read again, all its leaves count as new. */
export function markUnread(record: TableRecord): TableRecord {
  return { ...record, leaves: record.leaves.map((leaf) => ({ ...leaf, entry: NO_ENTRY })) };
}

const conflict = (message: string): PipelineError => new PipelineError('SCHEMA_CONFLICT', message);

const isRead = ({ use }: ColumnRecord): boolean => use !== 'unread';

const describeShape = (columns: readonly ColumnRecord[], key: readonly string[]): string =>
  JSON.stringify([key, columns.filter(isRead).map(({ name, nativeType }) => [name, nativeType])]);

function recordColumns({ catalog, columns, options: { mask } }: PlannedTable): ColumnRecord[] {
  const readNames = new Set(columns.map(({ name }) => name));
  const isMasked = (name: string): boolean =>
    findMaskKind(mask, name) !== undefined || Object.keys(mask ?? {}).some((path) => reachesColumn(path, [name]));
  return catalog.columns.map(({ name, number, nativeType, version, labels }) => {
    const use = isMasked(name) ? 'masked' : 'read';
    return { name, number, nativeType, version, labels, use: readNames.has(name) ? use : 'unread' };
  });
}

/** What one reading does for one table. The log may add to it. */
export class TablePlan<Table extends PlannedTable = CapturedTable> {
  /** `merge` lays all the source's rows over the stored ones, and `replace` removes those first. */
  snapshot: 'none' | 'merge' | 'replace' = 'none';
  /** The leaves whose rows come from the snapshot alone. */
  readonly newLeaves = new Set<number>();
  /** The columns whose values in the log are of no use, and come from the snapshot. */
  readonly skippedColumns = new Set<string>();
  /** Their types are settled once the snapshot has been read. */
  columns: readonly Table['columns'][number][];
  readonly hasNewKey: boolean;
  /** What the table's rows are read with. */
  readonly context: ReadContext;
  private readonly columnRecords: readonly ColumnRecord[];

  constructor(
    readonly table: Table,
    private readonly stored: TableRecord | undefined,
    private readonly entries: Capture['entries'],
    logContext: ChangeLogContext,
  ) {
    this.context = this.createReadContext(logContext);
    this.columnRecords = recordColumns(table);
    this.columns = table.columns.map((column) => ({ ...column, ...fitKnownType(column, table.dialect, this.context) }));
    this.hasNewKey = stored !== undefined && !isDeepStrictEqual(stored.key, table.key);
    if (!stored) {
      this.snapshot = 'replace';
      return;
    }
    this.checkMigration(stored);
    this.checkTypes(stored);
    this.warnOfExclusions(stored);
    if (this.hasNewKey) this.replace('its key has changed');
    if (stored.deletes !== this.deletes && this.deletes !== 'keep' && stored.deletes !== 'remove')
      this.replace('its "deletes" has changed');
    this.compareLeaves(stored);
    this.compareColumns(stored);
  }

  get needsSnapshot(): boolean {
    return this.snapshot !== 'none' || this.newLeaves.size > 0;
  }

  get deletes(): string {
    return this.table.definition.deletes ?? 'remove';
  }

  /** Has the table loaded anew. That would lose the rows that only the destination has, if it is to keep such rows. */
  replace(cause: string): void {
    if (this.deletes !== 'remove')
      throw conflict(
        `"${this.table.catalog.name}" must be loaded anew, since ${cause}. That removes the rows that ` +
          `deletes: '${this.deletes}' has kept. Copy those if you need them, and run once with deletes: 'remove'.`,
      );
    this.snapshot = 'replace';
  }

  /** For rows that may have left the source, with no delete in the log. */
  noteLostRows(cause: string): void {
    if (this.deletes !== 'keep') this.replace(cause);
  }

  /** For a column whose values the log does not give for every row. */
  noteChangedColumn(name: string): void {
    if (this.snapshot === 'replace') return;
    const { key } = this.table;
    if (key.length === 0 || key.includes(name)) this.replace(`its column "${name}" has changed`);
    else this.snapshot = 'merge';
  }

  /** Has the rows read again for a column that was dropped from the destination, and that the source still gives. */
  restoreDroppedColumns(hasStoredColumn: ChangeLogContext['hasStoredColumn']): void {
    const { definition, options } = this.table;
    // A contract or a mask may be the reason why a column has never loaded.
    if (options.schemaContract) return;
    for (const { name, use } of this.columnRecords)
      if (use === 'read' && !hasStoredColumn(definition.name, name)) this.noteChangedColumn(name);
  }

  toRecord(): TableRecord {
    const { catalog, definition, key } = this.table;
    const types = new Map(this.stored?.types);
    for (const { name, type } of this.columns) types.set(name, type);
    return {
      name: definition.name,
      oid: catalog.oid,
      key,
      deletes: this.deletes,
      leaves: catalog.leaves.map(({ oid, file }) => ({ oid, file, entry: this.entries.get(oid) ?? null })),
      columns: this.columnRecords,
      types: [...types],
    };
  }

  private createReadContext({ signal, settings, report }: ChangeLogContext): ReadContext {
    const { mask } = this.table.options;
    const hints = {
      cursor: undefined,
      isDirect: true,
      parallelism: 1,
      knownType: (name: string) => this.findKnownType(name),
      maskKind: (name: string) => findMaskKind(mask, name),
      hasMasks: mask !== undefined,
    };
    return { signal, settings, report, hints, sharding: { phase: 'off' }, waitForTurn: async () => {} };
  }

  /** Gives the type that a column has loaded as, unless the source's has changed, or else one that is declared. */
  private findKnownType(name: string): ColumnType | undefined {
    const { stored, table } = this;
    const [before, now] = [stored?.columns, this.columnRecords].map((all) => all?.find((each) => each.name === name));
    const [, loaded] = stored?.types.find(([each]) => each === name) ?? [];
    if (loaded && loaded.type !== 'empty' && before?.nativeType === now?.nativeType) return loaded;
    const type = table.options.columns?.[name]?.type;
    return type === 'text' || type === 'double' ? { type } : undefined;
  }

  private checkMigration(stored: TableRecord): void {
    const { catalog, key, options } = this.table;
    const hidden = stored.oid === catalog.oid ? stored.columns.filter(({ use }) => use !== 'read') : [];
    for (const before of hidden) {
      const now = this.columnRecords.find(({ number }) => number === before.number);
      if (now?.use !== 'read' || now.name === before.name) continue;
      throw conflict(
        `The column "${before.name}" of "${catalog.name}" was masked or left out, and is now called "${now.name}". ` +
          'Give the new name in "mask" or "excludeColumns".',
      );
    }
    if (options.onSchemaChange !== 'fail') return;
    if (describeShape(stored.columns, stored.key) === describeShape(this.columnRecords, key)) return;
    throw conflict(
      `The columns or the key of "${catalog.name}" have changed. ` +
        "To accept that, run once with onSchemaChange: 'follow'.",
    );
  }

  private warnOfExclusions(stored: TableRecord): void {
    for (const { name } of stored.columns.filter(isRead)) {
      if (this.columnRecords.find((now) => now.name === name)?.use !== 'unread') continue;
      this.context.report.warn(
        `"${name}" is now left out of "${stored.name}", and the values that have loaded stay. ` +
          'Remove them with "millrace drop --column".',
      );
    }
  }

  private checkTypes(stored: TableRecord): void {
    const loadedTypes = new Map(stored.types);
    this.columns = this.columns.map((column) => {
      const loaded = loadedTypes.get(column.name);
      if (!loaded) return column;
      if (isDeepStrictEqual(loaded, column.type)) return { ...column, openType: undefined };
      throw conflict(
        `The column "${column.name}" of "${this.table.catalog.name}" is now ${column.catalog.nativeType}, ` +
          'which loads as another type than before. Load the tables anew with refresh: true.',
      );
    });
  }

  private compareLeaves(stored: TableRecord): void {
    const { leaves } = this.table.catalog;
    const storedEntries = new Map(stored.leaves.map(({ oid, entry }) => [oid, entry]));
    for (const { oid } of leaves) if (storedEntries.get(oid) !== this.entries.get(oid)) this.newLeaves.add(oid);
    if (leaves.length - this.newLeaves.size < stored.leaves.length)
      this.noteLostRows('it or one of its partitions was dropped, detached, or out of the publication for a time');
  }

  private compareColumns(stored: TableRecord): void {
    const files = new Map(stored.leaves.map(({ oid, file }) => [oid, file]));
    const isRewritten = this.table.catalog.leaves.some(({ oid, file }) => (files.get(oid) ?? file) !== file);
    const storedColumns = new Map(stored.columns.filter(isRead).map((column) => [column.name, column]));
    for (const { name, catalog: now, openType } of this.columns) {
      const before = storedColumns.get(name);
      const isRelabelled = before?.labels.some((label) => !now.labels.includes(label)) ?? false;
      // ALTER COLUMN … USING can give new values of the same type.
      const mayBeRecomputed = isRewritten && before?.version !== now.version;
      const isSame = before?.number === now.number && before.nativeType === now.nativeType;
      if (isRelabelled || openType) this.skippedColumns.add(name);
      if (isRelabelled || mayBeRecomputed || !isSame) this.noteChangedColumn(name);
    }
  }
}
