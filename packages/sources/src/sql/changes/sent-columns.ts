// The tuples in the log have the columns of their own time, and a plan has those of now. This pairs the two.
import { rawJson } from '@millrace/connector';
import { OID } from '../postgres/types.js';
import type { CapturedColumn } from './captured-tables.js';
import type { FormerCatalog } from './former-catalog.js';
import type { RelationMessage } from './pgoutput.js';
import type { TablePlan } from './table-plan.js';
import { createParser, isReadByServer } from './text-values.js';

/** How one column is read from a tuple. */
export interface Cell {
  readonly column: CapturedColumn;
  /** It is -1 if the tuple has no usable value for the column. */
  readonly index: number;
  readonly parse: ReturnType<typeof createParser>;
  /** Whether the tuple's value is of a type that the column no longer has. */
  readonly hasFormerType?: boolean;
  /** Whether the row had a value here that cannot be read, and that a deleted row or a version would need. */
  readonly isUnreadable?: boolean;
}

type SentColumn = RelationMessage['columns'][number];

const MOMENTS = ['date', 'datetime', 'timestamp'];
const WHOLE_DAY = /^(\d+-\d\d-\d\d)( BC)?$/;

/** The log has no generated columns, so its names may be only some of a table's. */
function areAmong({ columns }: RelationMessage, names: readonly string[]): boolean {
  const places = columns.map(({ name }) => names.indexOf(name));
  return places.every((place, index) => place > (places[index - 1] ?? -1));
}

/** A dropped type's values can still be read if they loaded as one of these. The others need its definition. */
const SELF_EVIDENT_TYPES = ['text', 'bool', 'bigint', 'binary', 'time', ...MOMENTS];

/** Gives the column with the type that it has in the log, or `undefined` if nothing says how to read that. */
function describeSent(
  sent: SentColumn,
  column: CapturedColumn,
  { table }: TablePlan,
  { types, formerTypes }: FormerCatalog,
): CapturedColumn | undefined {
  const { nativeType, loadedAs } = formerTypes.get(`${sent.oid}:${sent.modifier}`) ?? {};
  const isBuiltIn = Object.values<number>(OID).includes(sent.oid) && sent.oid !== OID.money;
  if (nativeType === undefined && !isBuiltIn)
    return loadedAs && SELF_EVIDENT_TYPES.includes(loadedAs.type) ? { ...column, type: loadedAs } : undefined;
  const { type, select } = types.planRead(sent, table.relation.column(column.name));
  const catalog = { ...column.catalog, nativeType: nativeType ?? '' };
  return { ...column, type, select, baseOid: types.findBaseOid(sent.oid), catalog };
}

/** Reads a value of a former type as the destination would alter it. Gives `undefined` if only the server can. */
function createFormerParser(former: CapturedColumn, column: CapturedColumn): Cell['parse'] {
  const now = column.type.type;
  const isJson = former.type.type === 'json' && !isReadByServer(former);
  if (isJson) return now === 'json' ? rawJson : (text) => text;
  if (former.type.type === 'bool' && now === 'bigint') return (text) => Number(text === 't');
  const staysMoment = MOMENTS.includes(former.type.type) && (now === 'timestamp' || now === 'datetime');
  const parse = createParser(staysMoment ? column : former);
  return parse && staysMoment ? (text) => parse(text.replace(WHOLE_DAY, '$1 00:00:00$2')) : parse;
}

/** Tells the plan of each column whose values the tuples do not give as they are now. */
export function pairColumns(plan: TablePlan, relation: RelationMessage, catalog: FormerCatalog): Cell[] {
  const listNames = (columns: readonly { name: string }[]): string[] => columns.map(({ name }) => name);
  const hasFormerNames =
    !areAmong(relation, listNames(plan.table.catalog.columns)) && areAmong(relation, listNames(plan.formerColumns));
  return plan.columns.map((column): Cell => {
    const { name, number, typeId } = column.catalog;
    const former = plan.formerColumns.find((each) => each.number === number);
    const sentName = hasFormerNames ? former?.name : name;
    const index = relation.columns.findIndex((sent) => sent.name === sentName);
    const sent = plan.skippedColumns.has(name) ? undefined : relation.columns[index];
    const sentTypeId = sent && `${sent.oid}:${sent.modifier}`;
    if (sentTypeId === typeId) return { column, index, parse: createParser(column) };

    const described = sent && describeSent(sent, column, plan, catalog);
    const isSameValue = described !== undefined && sentTypeId === former?.typeId && plan.widenedColumns.has(name);
    if (!isSameValue) plan.noteChangedColumn(name);
    // A snapshot will not have the rows that have been deleted since, so those keep the values that they had.
    if (described && (isSameValue || plan.keepsDeletedRows))
      return { column: described, index, parse: createFormerParser(described, column), hasFormerType: true };
    const isUnreadable = plan.keepsDeletedRows && (index >= 0 || former !== undefined);
    return { column, index: isUnreadable ? index : -1, parse: () => undefined, hasFormerType: true, isUnreadable };
  });
}

/** Gives the cells of the columns that these tuples still have, and the table no longer does. */
export function pairDroppedColumns(plan: TablePlan, relation: RelationMessage, catalog: FormerCatalog): Cell[] {
  return plan.droppedColumns.flatMap((record): Cell[] => {
    const index = relation.columns.findIndex(({ name }) => name === record.name);
    const sent = relation.columns[index];
    if (!sent) return [];
    const { name, nativeType, version, labels } = record;
    const { oid, modifier } = sent;
    const typeId = `${oid}:${modifier}`;
    const field = plan.droppedFields.find((each) => each.name === name);
    const facts = { name, nativeType, version, labels, oid, modifier, typeId, number: Number(record.number) };
    const column: CapturedColumn = {
      name,
      type: field?.type ?? { type: 'empty' },
      select: '',
      isNotNull: false,
      baseOid: oid,
      catalog: { ...facts, generated: '', isGranted: true },
    };
    const described = field && typeId === record.typeId ? describeSent(sent, column, plan, catalog) : undefined;
    if (!described) return [{ column, index, parse: () => undefined, hasFormerType: true, isUnreadable: true }];
    // The column has the type that it loaded as, which for an open type is not the one that `described` has.
    const loaded = { ...described, type: column.type };
    return [{ column: loaded, index, parse: createParser(loaded), hasFormerType: true }];
  });
}
