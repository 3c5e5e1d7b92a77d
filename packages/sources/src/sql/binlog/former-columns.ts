// The log's rows have the columns of their own time. This says how to read those that a migration has changed since.
import { isRead, recordColumns, type ColumnRecord, type TableRecord } from '../changes/table-record.js';
import type { ValueGaps } from '../changes/value-gaps.js';
import type { CapturedColumn, CapturedTable } from './captured-tables.js';

type LoadedType = CapturedColumn['type'];

const MOMENTS = ['date', 'datetime', 'timestamp'];

/** Gives the type to read an old value as, so that it becomes what the destination makes of those that it has. */
function chooseType(loaded: LoadedType, now: LoadedType): LoadedType {
  const isRespelled =
    (MOMENTS.includes(loaded.type) && MOMENTS.includes(now.type)) ||
    (loaded.type === 'bool' && now.type === 'bigint') ||
    (loaded.type === 'json' && now.type === 'text');
  return isRespelled ? now : loaded;
}

function toColumn(record: ColumnRecord, type: LoadedType): CapturedColumn {
  const [charset] = JSON.parse(record.version) as [string | null];
  const catalog = { ...record, charset, dataType: record.nativeType.replace(/\W.*/s, '') };
  return { name: record.name, type, select: '', isNotNull: false, catalog };
}

export interface GoneColumns {
  readonly plain: readonly CapturedColumn[];
  readonly masked: readonly string[];
}

/** For a table that keeps its deleted rows, whose last values no snapshot has. */
export class FormerColumns {
  private readonly loadedTypes: ReadonlyMap<string, LoadedType>;
  /** The columns that the log has altered so far. */
  private readonly altered = new Set<string>();
  /** Of those, the ones with a new character set or sign, once rows have been read with that. */
  private readonly reinterpreted = new Set<string>();

  constructor(
    private readonly table: CapturedTable,
    private readonly stored: TableRecord,
    private readonly gaps: ValueGaps,
  ) {
    this.loadedTypes = new Map(stored.types);
  }

  /**
   * Sorts the columns that have been dropped or renamed. Their values load under their old names, as earlier ones did,
   * unless the old name is masked, or one that may be the new name is.
   */
  sortGone(gone: readonly ColumnRecord[]): GoneColumns {
    const added = recordColumns(this.table).filter(
      ({ name }) => !this.stored.columns.some((before) => before.name === name),
    );
    const isPlain = (column: ColumnRecord): boolean => [column, ...added].every(({ use }) => use === 'read');
    return {
      plain: gone.filter(isPlain).map((column) => toColumn(column, this.findLoadedType(column.name))),
      masked: gone.filter((column) => !isPlain(column)).map(({ name }) => name),
    };
  }

  /** Gives the forms that a column may have at this point of the log, the likeliest first. */
  listForms(column: CapturedColumn): CapturedColumn[] {
    const { name, nativeType, version } = column.catalog;
    const before = this.stored.columns.find((each) => each.name === name && isRead(each));
    if (!before || (before.nativeType === nativeType && before.version === version)) return [column];
    const former = toColumn(before, chooseType(this.findLoadedType(name), column.type));
    const isAltered = this.altered.has(name);
    if (before.version === version) return isAltered ? [column, former] : [former, column];
    // The same bytes mean something else in the other form.
    if (isAltered) this.reinterpreted.add(name);
    return [isAltered ? column : former];
  }

  noteAltered(name: string): void {
    this.altered.add(name);
    if (this.reinterpreted.has(name))
      this.gaps.report(`its column "${name}" was altered twice, and rows changed in between`);
  }

  private findLoadedType(name: string): LoadedType {
    return this.loadedTypes.get(name) ?? { type: 'text' };
  }
}
