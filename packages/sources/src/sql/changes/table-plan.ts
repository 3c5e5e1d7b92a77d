// The log has no migrations. So each reading compares the catalog with a record of what has loaded, and decides which
// rows must come from a snapshot.
import {
  findMaskKind,
  PipelineError,
  type Alteration,
  type ChangeLogContext,
  type ColumnType,
  type ReadContext,
} from '@millrace/connector';
import { isDeepStrictEqual } from 'node:util';
import { fitKnownType } from '../columns.js';
import type { SqlColumn } from '../session.js';
import type { Capture, CapturedTable } from './captured-tables.js';
import { GUARD_NAME } from './held-objects.js';
import { keepsRows, type PlannedTable } from './planned-table.js';
import {
  isRead,
  keepsDeletedRows,
  listDroppedColumns,
  listSourceChanges,
  recordColumns,
  survivesRetyping,
  wasReadLast,
  type ColumnRecord,
  type TableRecord,
} from './table-record.js';
import { ValueGaps } from './value-gaps.js';

export { markUnread, type TableRecord } from './table-record.js';

const MAYBE_UNLOGGED = 'it or one of its partitions was rewritten, and may have been unlogged for a time';

const conflict = (message: string): PipelineError => new PipelineError('SCHEMA_CONFLICT', message);

const describeShape = (columns: readonly ColumnRecord[], key: readonly string[]): string =>
  JSON.stringify([key, columns.filter(isRead).map(({ name, nativeType }) => [name, nativeType])]);

/** What one reading does for one table. The log may add to it. */
export class TablePlan<Table extends PlannedTable = CapturedTable> {
  /** `merge` lays all the source's rows over the stored ones, and `replace` truncates the table first. */
  snapshot: 'none' | 'merge' | 'replace' = 'none';
  /** Why it `needsSnapshot`, if it does. */
  snapshotCause = 'it or one of its partitions is new';
  /** Whether the table's changes in the log are of any use. */
  readsLog = true;
  /** The leaves whose rows come from the snapshot. */
  readonly newLeaves = new Set<number>();
  /** Whether the log has the changes of the new leaves too, and a table that keeps its deleted rows needs them. */
  readsNewLeaves = false;
  /** The columns that have left a table that keeps its deleted rows. The log has their last values. */
  droppedColumns: readonly ColumnRecord[] = [];
  /** The leaves that have left a table that keeps their rows. The log has their last changes. */
  formerLeaves: readonly number[] = [];
  readonly gaps: ValueGaps;
  /** The columns whose values in the log are of no use, and come from the snapshot. */
  readonly skippedColumns = new Set<string>();
  /** The columns whose type has changed to one in which each value is the same. */
  readonly widenedColumns = new Set<string>();
  /** Their types are settled once the snapshot has been read. */
  columns: readonly Table['columns'][number][];
  readonly hasNewKey: boolean;
  /** Whether a leaf has been rewritten that the server would have let become unlogged. */
  private mayHaveBeenUnlogged = false;
  /** What the table's rows are read with. */
  readonly context: ReadContext;
  private readonly columnRecords: readonly ColumnRecord[];
  /** The types that the destination has been told of, and what else it has yet to hear. */
  private readonly toldTypes: Map<string, SqlColumn['type']>;
  private untoldChanges: NonNullable<Alteration['changes']>;

  constructor(
    readonly table: Table,
    readonly stored: TableRecord | undefined,
    private readonly entries: Capture['entries'],
    logContext: ChangeLogContext,
  ) {
    this.context = this.createReadContext(logContext);
    this.gaps = new ValueGaps(table, logContext.report);
    this.columnRecords = recordColumns(table);
    this.columns = table.columns.map((column) => ({ ...column, ...fitKnownType(column, table.dialect, this.context) }));
    this.hasNewKey = stored !== undefined && !isDeepStrictEqual(stored.key, table.key);
    this.toldTypes = new Map(stored?.types);
    this.untoldChanges = stored ? listSourceChanges(stored, table) : [];
    if (!stored) {
      this.snapshot = 'replace';
      this.readsLog = false;
      return;
    }
    this.checkMigration(stored);
    this.keepLoadedTypes();
    this.warnOfExclusions(stored);
    if (this.hasNewKey) this.replaceKeys('its key has changed');
    if (stored.deletes !== this.deletes && this.deletes !== 'keep' && stored.deletes !== 'remove')
      this.noteLostRows('its "deletes" has changed');
    this.compareLeaves(stored);
    this.compareFiles(stored);
    this.compareColumns(stored);
    if (this.keepsDeletedRows) this.droppedColumns = listDroppedColumns(this.formerColumns, table);
  }

  get needsSnapshot(): boolean {
    return this.snapshot !== 'none' || this.newLeaves.size > 0;
  }

  get deletes(): string {
    return this.table.definition.deletes ?? 'remove';
  }

  get keepsDeletedRows(): boolean {
    return keepsRows(this.table);
  }

  get hasHistory(): boolean {
    return this.table.definition.writeDisposition === 'scd2';
  }

  /** The columns as the last run saw them, unless the table has been made anew. */
  get formerColumns(): readonly ColumnRecord[] {
    return this.stored?.oid === this.table.catalog.oid ? this.stored.columns : [];
  }

  /** The dropped columns whose values load from the log. Those of a masked one must not, now that its mask may be gone. */
  get droppedFields(): { readonly name: string; readonly type: SqlColumn['type'] }[] {
    const plain = this.droppedColumns.filter(({ use }) => use === 'read');
    return plain.map(({ name }) => ({ name, type: this.toldTypes.get(name) ?? { type: 'text' } }));
  }

  /** Has the table loaded anew, for a log that cannot be used. Under `'keep'` nothing would take wrong rows away. */
  replace(cause: string): void {
    if (this.deletes === 'keep') throw this.wouldLoseRows(cause);
    if (this.keepsDeletedRows) this.gaps.report(cause);
    this.requireSnapshot('replace', cause);
    this.readsLog = false;
  }

  /** For rows that may have left the source, with no delete in the log. The log still has their last values. */
  noteLostRows(cause: string): void {
    this.gaps.noteLostRows();
    if (!this.keepsDeletedRows) this.replace(cause);
    else if (this.deletes !== 'keep') this.requireSnapshot('replace', cause);
  }

  /** For a column whose values the log does not give for every row. */
  noteChangedColumn(name: string): void {
    if (!this.readsLog) return;
    const { key } = this.table;
    const cause = `its column "${name}" has changed`;
    if (key.includes(name) && this.widenedColumns.has(name)) this.noteLostRows(cause);
    else if (key.length === 0 || key.includes(name)) this.replaceKeys(cause);
    this.requireSnapshot('merge', cause);
  }

  /** Takes the types that a snapshot has measured for the columns that had none. */
  settleTypes(settled: readonly SqlColumn[]): void {
    for (const { name, openType } of this.columns) if (openType) this.skippedColumns.delete(name);
    this.columns = this.columns.map((column, index) => ({ ...column, ...settled[index], openType: undefined }));
  }

  /**
   * Gives the page that tells the destination of a migration, if there is one to tell. Call it before the table's changes
   * if it `readsLog`, and before a snapshot's rows, after any truncation.
   */
  takeAlteration(): Alteration[] {
    const types = this.listUntoldTypes();
    const changes = this.untoldChanges;
    if (types.length + changes.length === 0) return [];
    for (const [name, type] of types) this.toldTypes.set(name, type);
    this.untoldChanges = [];
    return [{ operation: 'alter', table: this.table.definition, types: Object.fromEntries(types), changes }];
  }

  /** Has the rows read again for a column that was dropped from the destination, and that the source still gives. */
  restoreDroppedColumns({ hasStoredColumn, hasDroppedColumn }: ChangeLogContext): void {
    const { definition, options } = this.table;
    this.droppedColumns = this.droppedColumns.filter(({ name }) => hasStoredColumn(definition.name, name));
    const hasDropped = hasDroppedColumn(definition.name);
    for (const { name, use } of this.columnRecords.filter(isRead)) {
      // A contract or a mask may be the reason why a column has never loaded.
      const isExpected = hasDropped || (use === 'read' && !options.schemaContract);
      if (isExpected && !hasStoredColumn(definition.name, name)) this.noteChangedColumn(name);
    }
  }

  /** For a reading in which no event trigger would have shown that a leaf became unlogged. */
  checkStayedLogged(): void {
    if (!this.mayHaveBeenUnlogged || !this.keepsDeletedRows || !this.stored || !keepsDeletedRows(this.stored)) return;
    this.gaps.report(
      `${MAYBE_UNLOGGED}. Only the pipeline's own publication, with the event trigger "${GUARD_NAME}", can rule that out`,
    );
  }

  toRecord(): TableRecord {
    const { catalog, definition, key } = this.table;
    const [[retyped] = []] = this.listUntoldTypes();
    if (retyped !== undefined)
      throw conflict(
        `The column "${retyped}" of "${catalog.name}" loads as another type than before. Load the tables anew with refresh: true.`,
      );
    const types = new Map(this.toldTypes);
    for (const { name, type } of this.columns) types.set(name, type);
    return {
      name: definition.name,
      oid: catalog.oid,
      key,
      deletes: this.deletes,
      ...(this.hasHistory && { hasHistory: true }),
      entry: this.entries.get(catalog.oid),
      leaves: catalog.leaves.map(({ oid, file }) => ({ oid, file, entry: this.entries.get(oid) ?? null })),
      columns: this.columnRecords,
      types: [...types],
    };
  }

  protected requireSnapshot(kind: 'merge' | 'replace', cause: string): void {
    if (this.snapshot === 'none') this.snapshotCause = cause;
    if (this.snapshot !== 'replace') this.snapshot = kind;
  }

  private listUntoldTypes(): [name: string, type: ColumnType][] {
    return this.columns.flatMap(({ name, type, openType }): [string, ColumnType][] => {
      const told = this.toldTypes.get(name);
      return !told || openType || type.type === 'empty' || isDeepStrictEqual(told, type) ? [] : [[name, type]];
    });
  }

  /** Has the table loaded anew under other keys, by which the rows that only the destination has cannot be found. */
  private replaceKeys(cause: string): void {
    if (this.keepsDeletedRows) throw this.wouldLoseRows(cause);
    this.replace(cause);
  }

  private wouldLoseRows(cause: string): PipelineError {
    const loss = this.hasHistory ? 'its history' : `the rows that deletes: '${this.deletes}' has kept`;
    const otherCure = this.hasHistory ? '' : " Or, to give those rows up, run once with deletes: 'remove'.";
    return conflict(
      `"${this.table.catalog.name}" must be loaded anew, since ${cause}. That removes ${loss}. ` +
        `Give it a new "table", which leaves the old one as it is.${otherCure}`,
    );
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
    // The destination would allow that with a truncation, and so lose the history.
    if (stored.hasHistory && !this.hasHistory)
      throw conflict(
        `The writeDisposition of "${stored.name}" is now 'merge', and it has a history. ` +
          'Give it a new "table", or give up the history with refresh: true.',
      );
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

  /** An open type is measured only for a column that is new, or has changed. */
  private keepLoadedTypes(): void {
    const hasLoaded = ({ name }: SqlColumn): boolean =>
      this.toldTypes.has(name) && this.findKnownType(name) !== undefined;
    this.columns = this.columns.map((column) => (hasLoaded(column) ? { ...column, openType: undefined } : column));
  }

  private compareLeaves(stored: TableRecord): void {
    const { leaves } = this.table.catalog;
    const storedEntries = new Map(stored.leaves.map(({ oid, entry }) => [oid, entry]));
    for (const { oid } of leaves) if (storedEntries.get(oid) !== this.entries.get(oid)) this.newLeaves.add(oid);
    if (this.keepsDeletedRows && wasReadLast(stored))
      this.formerLeaves = [...storedEntries.keys()].filter((oid) => !leaves.some((leaf) => leaf.oid === oid));
    if (this.keepsDeletedRows) this.checkLogIsUnbroken(stored);
    if (leaves.length - this.newLeaves.size < stored.leaves.length)
      this.noteLostRows('it or one of its partitions was dropped, detached, or out of the publication for a time');
  }

  /** A table that only now begins to keep its deleted rows has nothing to lose, and takes what the log has. */
  private checkLogIsUnbroken(stored: TableRecord): void {
    const { oid } = this.table.catalog;
    const isSameTable = stored.oid === oid && wasReadLast(stored);
    const isUnbroken = isSameTable && stored.entry === this.entries.get(oid);
    this.readsNewLeaves = keepsDeletedRows(stored) ? isUnbroken : isSameTable;
    if (isUnbroken || !keepsDeletedRows(stored)) return;
    if (!wasReadLast(stored)) this.gaps.report('it was not read for a time');
    else if (isSameTable) this.gaps.report('it was out of the publication for a time, as when it had no primary key');
    else this.gaps.report('it was made anew, and its changes are in the log only from this run on');
  }

  private listRewrittenLeaves(stored: TableRecord): number[] {
    const files = new Map(stored.leaves.map(({ oid, file }) => [oid, file]));
    return this.table.catalog.leaves.flatMap(({ oid, file }) => ((files.get(oid) ?? file) === file ? [] : oid));
  }

  /** The server lets a leaf become unlogged unless a publication lists that very leaf. Only its new file shows that. */
  private compareFiles(stored: TableRecord): void {
    if (this.listRewrittenLeaves(stored).every((oid) => typeof this.entries.get(oid) === 'number')) return;
    this.mayHaveBeenUnlogged = true;
    this.noteLostRows(MAYBE_UNLOGGED);
    this.requireSnapshot('merge', MAYBE_UNLOGGED);
  }

  private compareColumns(stored: TableRecord): void {
    const isRewritten = this.listRewrittenLeaves(stored).length > 0;
    const storedColumns = new Map(stored.columns.filter(isRead).map((column) => [column.name, column]));
    for (const column of this.columns) {
      const { name, catalog: now, openType } = column;
      const before = storedColumns.get(name);
      const isRelabelled = before?.labels.some((label) => !now.labels.includes(label)) ?? false;
      // ALTER COLUMN … USING can give new values of the same type.
      const mayBeRecomputed = isRewritten && before?.version !== now.version;
      const isSameColumn = before?.number === now.number;
      const isSameType = before?.nativeType === now.nativeType;
      if (isSameColumn && !isSameType && survivesRetyping(stored, before, column)) this.widenedColumns.add(name);
      // An enum's old label is the last value of a row that has been deleted. Only the server can read one in a list.
      const isLabelWanted = this.keepsDeletedRows && (column.type.type === 'text' || before?.typeId !== now.typeId);
      if ((isRelabelled && !isLabelWanted) || openType) this.skippedColumns.add(name);
      const keepsValues = isSameColumn && (isSameType || this.widenedColumns.has(name));
      if (keepsValues && !isRelabelled && !mayBeRecomputed) continue;
      // A table that only mirrors its source can take any type, since its rows are read again anyway.
      const hasNewType =
        this.toldTypes.has(name) && (openType || !isDeepStrictEqual(this.toldTypes.get(name), column.type));
      if (hasNewType && !this.keepsDeletedRows) this.replace(`its column "${name}" has another type`);
      else this.noteChangedColumn(name);
    }
  }
}
