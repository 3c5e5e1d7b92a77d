// The tuples in the log have the columns of their own time, and a plan has those of now. This pairs the two.
import { rawJson } from '@millrace/connector';
import { OID, type TypeCatalog } from '../postgres/types.js';
import type { CapturedColumn } from './captured-tables.js';
import type { RelationMessage } from './pgoutput.js';
import type { TablePlan } from './table-plan.js';
import { createParser } from './text-values.js';

/** How one column is read from a tuple. */
export interface Cell {
  readonly column: CapturedColumn;
  /** It is -1 if the tuple has no usable value for the column. */
  readonly index: number;
  readonly parse: ReturnType<typeof createParser>;
  /** Whether the tuple's value is of a type that the column no longer has. */
  readonly hasFormerType?: boolean;
}

type SentColumn = RelationMessage['columns'][number];

const MOMENTS = ['date', 'datetime', 'timestamp'];
const WHOLE_DAY = /^(\d+-\d\d-\d\d)( BC)?$/;

/** The log has no generated columns, so its names may be only some of a table's. */
function areAmong({ columns }: RelationMessage, names: readonly string[]): boolean {
  const places = columns.map(({ name }) => names.indexOf(name));
  return places.every((place, index) => place > (places[index - 1] ?? -1));
}

/**
 * Reads a value of a former type as the destination would alter it. Gives `undefined` for a type that the server has
 * not built in, or whose text only it can read.
 */
function createFormerParser(sent: SentColumn, column: CapturedColumn, types: TypeCatalog): Cell['parse'] {
  const now = column.type.type;
  if (sent.oid === OID.json || sent.oid === OID.jsonb) return now === 'json' ? rawJson : (text) => text;
  if (!Object.values<number>(OID).includes(sent.oid)) return undefined;
  if (sent.oid === OID.bool && now === 'bigint') return (text) => Number(text === 't');
  const { type } = types.planRead(sent, '');
  const staysMoment = MOMENTS.includes(type.type) && (now === 'timestamp' || now === 'datetime');
  const parse = createParser(staysMoment ? column : { type, baseOid: sent.oid });
  return parse && staysMoment ? (text) => parse(text.replace(WHOLE_DAY, '$1 00:00:00$2')) : parse;
}

/** Tells the plan of each column whose values the tuples do not give as they are now. */
export function pairColumns(plan: TablePlan, relation: RelationMessage, types: TypeCatalog): Cell[] {
  const listNames = (columns: readonly { name: string }[]): string[] => columns.map(({ name }) => name);
  const hasFormerNames =
    !areAmong(relation, listNames(plan.table.catalog.columns)) && areAmong(relation, listNames(plan.formerColumns));
  return plan.columns.map((column): Cell => {
    const { name, number, typeId } = column.catalog;
    const former = plan.formerColumns.find((each) => each.number === number);
    const sentName = hasFormerNames ? former?.name : name;
    const index = plan.skippedColumns.has(name) ? -1 : relation.columns.findIndex((sent) => sent.name === sentName);
    const sent = relation.columns[index];
    const sentTypeId = sent && `${sent.oid}:${sent.modifier}`;
    if (sentTypeId === typeId) return { column, index, parse: createParser(column) };

    const parse = sent && createFormerParser(sent, column, types);
    const isSameValue = parse !== undefined && sentTypeId === former?.typeId && plan.widenedColumns.has(name);
    if (!isSameValue) plan.noteChangedColumn(name);
    // A snapshot will not have the rows that have been deleted since, so those keep the values that they had.
    const isUsed = parse !== undefined && (isSameValue || plan.keepsDeletedRows);
    return { column, index: isUsed ? index : -1, parse, hasFormerType: true };
  });
}
