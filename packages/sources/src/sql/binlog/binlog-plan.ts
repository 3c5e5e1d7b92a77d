// What one reading does for one table, given what the log says besides its rows: migrations, and causes of cascades.
import { PipelineError, type ChangeLogContext } from '@millrace/connector';
import { TablePlan, type TableRecord } from '../changes/table-plan.js';
import { recordColumns } from '../changes/table-record.js';
import { WHOLE_TABLE, type CapturedColumn, type CapturedTable } from './captured-tables.js';
import { CascadeGaps, type ParentChange } from './cascade-gaps.js';
import { isSameColumn, type Cascade } from './cascades.js';
import { FormerColumns } from './former-columns.js';
import type { Alteration } from './statements.js';

export interface BinlogRecord extends TableRecord {
  /** The source's table. Another may come to load under the same name. */
  readonly from: string;
  readonly cascades: readonly Cascade[];
}

const ENTRIES = new Map([[WHOLE_TABLE, null]]);

export class BinlogPlan extends TablePlan<CapturedTable> {
  /** With those of foreign keys that have been dropped since the last reading. */
  readonly cascades: readonly Cascade[];
  /** Whether the destination may lack rows that the log goes on to change. */
  hasGaps = false;
  /** Whether a row may have got values, by this point of the log, that no change in it gives. */
  hasUnloggedValues = false;
  /** The same, for values that are a change of the row, and not only its columns' new form. */
  hasUnloggedChanges = false;
  /** Whether the destination has columns that the source no longer has. */
  readonly hasRetiredColumns: boolean;
  /** These are set for a table that keeps its deleted rows. */
  readonly former: FormerColumns | undefined;
  readonly cascadeGaps: CascadeGaps | undefined;
  /** The names, in lower case, that the columns which were masked or left out have at this point of the log. */
  private hiddenNames: ReadonlySet<string>;

  constructor(table: CapturedTable, stored: BinlogRecord | undefined, context: ChangeLogContext) {
    super(table, stored, ENTRIES, context);
    const cascades = [...table.cascades, ...(stored?.cascades ?? [])];
    this.cascades = [...new Map(cascades.map((cascade) => [JSON.stringify(cascade), cascade])).values()];
    const hidden = stored?.columns.filter(({ use }) => use !== 'read') ?? [];
    this.hiddenNames = new Set(hidden.map(({ name }) => name.toLowerCase()));
    this.former = stored && this.keepsDeletedRows ? new FormerColumns(table, stored, this.gaps) : undefined;
    this.cascadeGaps = this.former && new CascadeGaps(this.gaps, this.hasHistory);
    this.hasRetiredColumns = stored?.types.some(([name]) => !table.columns.some((now) => now.name === name)) ?? false;
    if (!stored) return;

    this.checkReplacedColumns(stored);
    if (stored.from !== this.from) this.noteUnloggedRows('it now comes from another table');
    for (const column of this.columns) {
      const { name, catalog } = column;
      const before = stored.columns.find((each) => each.name === name);
      // No commit may record the new type while the log still has rows of the old one.
      if (before && this.former && (before.nativeType !== catalog.nativeType || before.version !== catalog.version))
        this.noteChangedColumn(name);
      if (!before || this.former || before.version === catalog.version || this.findFormerColumn(column)) continue;
      this.skippedColumns.add(name);
      this.noteChangedColumn(name);
    }
  }

  /** Whether the snapshot has all that is wanted of the table, so that its rows in the log are passed over. */
  get skipsLog(): boolean {
    return !this.readsLog || this.newLeaves.size > 0;
  }

  /** For a table whose rows may have changed in any way. One that keeps deleted rows still takes what the log has. */
  reload(cause: string): void {
    if (this.skipsLog) return;
    this.hasUnloggedChanges = true;
    this.readAgain(cause);
  }

  /** For changes that the log does not have. A row may have had values that no snapshot will show. */
  noteUnloggedRows(cause: string): void {
    if (this.keepsDeletedRows && !this.skipsLog) this.gaps.report(cause);
    this.reload(cause);
  }

  /** For a migration that may have removed any row, or put any in its place. */
  noteRemake(cause: string): void {
    this.cascadeGaps?.noteLostRows();
    this.reload(cause);
  }

  /** For changes that have been given, and then turn out never to have happened. */
  noteRollback(): void {
    const cause = 'the log has changes to it that were rolled back';
    if (!this.keepsDeletedRows) return this.reload(cause);
    throw new PipelineError(
      'SCHEMA_CONFLICT',
      `"${this.table.catalog.name}" would keep rows that never existed, since ${cause}. Their transaction also wrote a ` +
        'table that is not InnoDB. Give it a new "table", which leaves the old one as it is, or use refresh: true.',
    );
  }

  noteCascade(cascade: Cascade, change: ParentChange): void {
    if (this.skipsLog) return;
    const { parent, sets } = cascade;
    const isSet = (name: string): boolean => sets?.some((each) => isSameColumn(each, name)) ?? false;
    if (!sets || this.columns.some(({ name }) => isSet(name))) this.cascadeGaps?.note(cascade, change);
    if (!sets) {
      if (this.deletes !== 'keep')
        this.readAgain(`a delete in "${parent.name}" may have cascaded into it, which this server does not log`);
      return;
    }
    this.hasUnloggedChanges = true;
    // The old key of a row that has moved should go, but a snapshot cannot tell it from that of a deleted row.
    if (this.deletes !== 'remove' && this.table.key.some(isSet))
      this.noteUnloggedRows(
        `a change in "${parent.name}" may have given its rows new keys, which this server does not log`,
      );
    else this.noteChangedColumns(sets);
  }

  /** Gives the forms in which to try a column's values at this point of the log. */
  listForms(column: CapturedColumn): CapturedColumn[] {
    return this.former?.listForms(column) ?? [column, this.findFormerColumn(column) ?? []].flat();
  }

  /** Gives a number's column as the last reading saw it, if it has only been widened since. Its values hold as they are. */
  private findFormerColumn(column: CapturedColumn): CapturedColumn | undefined {
    const isNumber = column.type.type === 'bigint' || column.type.type === 'decimal';
    if (!isNumber || !this.widenedColumns.has(column.name)) return undefined;
    const nativeType = this.formerColumns.find(({ name }) => name === column.name)?.nativeType ?? '';
    return { ...column, catalog: { ...column.catalog, nativeType, dataType: nativeType.replace(/\W.*/, '') } };
  }

  noteAlteration({ columns, convertsText, renames }: Alteration): void {
    const isHidden = (name: string): boolean => this.hiddenNames.has(name.toLowerCase());
    const moved = renames.filter(([from, to]) => isHidden(from) && !isSameColumn(from, to));
    for (const [from, to] of moved) {
      if (!this.listPlainColumns().some((name) => isSameColumn(name, to))) continue;
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `The column "${from}" of "${this.table.catalog.name}" was masked or left out, and is now called "${to}". ` +
          'Give the new name in "mask" or "excludeColumns".',
      );
    }
    this.hiddenNames = new Set([...this.hiddenNames, ...moved.map(([, to]) => to.toLowerCase())]);

    const texts = convertsText ? this.columns.filter(({ catalog }) => catalog.charset !== null) : [];
    const altered = [...columns, ...texts.map(({ name }) => name)];
    for (const { name } of this.columns)
      if (altered.some((each) => isSameColumn(each, name))) this.former?.noteAltered(name);
    this.noteChangedColumns(altered);
  }

  /** For a table whose place another has taken, with any columns. */
  noteSuccessor(): void {
    for (const { name } of this.columns) this.former?.noteAltered(name);
  }

  /** Until the reading has ended, the log may still have changes from the time of a dropped foreign key. */
  toBinlogRecord(hasEnded: boolean): BinlogRecord {
    return { ...this.toRecord(), from: this.from, cascades: hasEnded ? this.table.cascades : this.cascades };
  }

  private get from(): string {
    return this.table.relation.from;
  }

  private readAgain(cause: string): void {
    if (this.hasGaps) return;
    this.hasGaps = true;
    this.hasUnloggedValues = true;
    this.noteLostRows(cause);
    this.requireSnapshot('merge', cause);
    this.context.report.warn(`"${this.table.catalog.name}" is read again in full, since ${cause}.`);
  }

  /** A statement may spell a column in another case. */
  private noteChangedColumns(names: readonly string[]): void {
    for (const name of names) {
      this.hasUnloggedValues = true;
      const keyPart = this.table.key.find((part) => isSameColumn(part, name));
      const mayMoveRows = keyPart !== undefined && !this.widenedColumns.has(keyPart);
      if (mayMoveRows && this.deletes !== 'keep') this.readAgain(`its key's column "${keyPart}" may have new values`);
      else this.noteChangedColumn(keyPart ?? name);
    }
  }

  /** Gives the columns that load as they are. */
  private listPlainColumns(): string[] {
    return recordColumns(this.table).flatMap(({ name, use }) => (use === 'read' ? [name] : []));
  }

  /** A copy of the table that takes its place may have a column under a new name, and no statement says so. */
  private checkReplacedColumns(stored: BinlogRecord): void {
    const { catalog } = this.table;
    const gone = stored.columns.find(
      ({ name, use }) => use !== 'read' && !catalog.columns.some((now) => now.name === name),
    );
    const added =
      gone && this.listPlainColumns().find((name) => !stored.columns.some((before) => before.name === name));
    if (!gone || added === undefined) return;
    throw new PipelineError(
      'SCHEMA_CONFLICT',
      `The column "${gone.name}" of "${catalog.name}" was masked or left out, and is gone. "${added}" is new, and may ` +
        'be the same. Give it in "mask" or "excludeColumns". If it is another column, do so for one run only.',
    );
  }
}
