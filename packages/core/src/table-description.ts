// What a typed source says of its table, so that the engine can follow the table's migrations.
import type { ColumnType } from './types.js';

export interface DescribedColumn {
  /** In the source's own spelling. */
  readonly key: string;
  /** The type that it loads as. It is `undefined` where the values decide. */
  readonly type: ColumnType | undefined;
  /** The type as the source spells it, such as `varchar(20)`. Without it, only a change of `type` shows. */
  readonly nativeType?: string;
  /** What stays the same when the column is renamed, and differs for a new column of the same name. */
  readonly id?: string;
  /** Where `type` is only the usual one: looks at the values, and gives a type that holds them all. */
  readonly measureType?: () => Promise<ColumnType>;
}

export interface TableDescription {
  /** The columns that are read, in the table's order. */
  readonly columns: readonly DescribedColumn[];
  /** The table's other columns. To read one, or to stop reading it, is no migration. */
  readonly unreadColumns?: readonly string[];
  /** The table's own primary key, whatever key the resource merges by. */
  readonly primaryKey?: readonly string[];
  /** Whether the source chose the `writeDisposition`, which may then change with the table. */
  readonly isDispositionImplied?: boolean;
  /** Whether a column has the same values after its type changed so. By default it may not. */
  readonly keepsValues?: (from: string, to: string) => boolean;
  /** Whether a row before the cursor has a value in one of these new columns. By default one may. */
  readonly hasEarlierValues?: (keys: readonly string[]) => Promise<boolean>;
  /** For columns without ids: text that changes whenever the table may have been altered. */
  readonly revision?: string;
  /** Whether all the rows before the cursor have one value in this column, as in a new column. By default they may. */
  readonly hasOneEarlierValue?: (key: string) => Promise<boolean>;
  /** @internal Whether a step such as `.map()` comes between the source and the table. */
  readonly isTransformed?: boolean;
}

/** What the engine needs of a reading, once it knows the table. */
export interface ReadingNeeds {
  /** Whether the source must ignore any limit of its own on the number of rows. */
  readonly needsAllRows: boolean;
}

/** The `describe` of a reading whose rows are not those of a resource's own table. */
export const ignoreDescription = async (): Promise<ReadingNeeds> => ({ needsAllRows: false });
