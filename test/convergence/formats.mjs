// Spells orders as a source gives them: as rows, as an Arrow table, or as the text of a file.
import * as arrow from 'apache-arrow';
import { DAY, FIRST_DAY } from './orders.mjs';

const CURSORS = {
  number: (time) => (time - FIRST_DAY) / DAY,
  iso: (time) => new Date(time).toISOString(),
  http: (time) => new Date(time).toUTCString(),
};

const MARKERS = {
  boolean: { kept: false, deleted: true, arrowType: new arrow.Bool() },
  number: { kept: 0, deleted: 1, arrowType: new arrow.Int32() },
  letter: { kept: 'n', deleted: 'y', arrowType: new arrow.Utf8() },
  time: { kept: null, deleted: '2025-02-01T00:00:00Z', arrowType: new arrow.Utf8() },
};

export function toRow(code, tenant, order) {
  const { id, revision, children, time } = order;
  const row = { tenant: tenant.name, id, reference: `R${id}`, revision, children };
  if (code.cursor) row.updated = time === null ? null : CURSORS[code.cursor.type](time);
  if (code.quarantines) row.amount = order.isBad ? 'plenty' : String(id);
  if (code.marker) row.deleted = MARKERS[code.marker][order.isDeleted ? 'deleted' : 'kept'];
  if (code.hasItems)
    row.items = Array.from({ length: children }, (_, index) => ({ sku: `${id}.${revision}.${index}` }));
  return row;
}

/** The time that a cursor value stands for. */
export function parseCursor(code, value) {
  return code.cursor.type === 'number' ? FIRST_DAY + Number(value) * DAY : new Date(value).getTime();
}

const columnNames = (code) => Object.keys(toRow(code, { name: '' }, { id: 0, children: 0, time: null }));

function arrowType(code, column) {
  if (['id', 'revision', 'children'].includes(column)) return new arrow.Int32();
  if (column === 'deleted') return MARKERS[code.marker].arrowType;
  if (column === 'updated' && code.cursor.type === 'number') return new arrow.Int32();
  if (column === 'updated' && code.cursor.type === 'iso') return new arrow.TimestampMillisecond('UTC');
  if (column !== 'items') return new arrow.Utf8();
  const item = new arrow.Struct([new arrow.Field('sku', new arrow.Utf8(), true)]);
  return new arrow.List(new arrow.Field('item', item, true));
}

export function toArrow(code, rows) {
  const vectors = columnNames(code).map((column) => {
    const type = arrowType(code, column);
    let values = rows.map((row) => row[column]);
    if (arrow.DataType.isTimestamp(type)) values = values.map((value) => value && Date.parse(value));
    return [column, arrow.vectorFromArray(values, type)];
  });
  return new arrow.Table(Object.fromEntries(vectors));
}

function toCsvCell(value) {
  const text = String(value ?? '');
  return text.includes(',') ? `"${text}"` : text;
}

export function toFileText(code, tenant, orders) {
  const rows = orders.map((order) => toRow(code, tenant, order));
  if (code.format === 'jsonl') return rows.map((row) => `${JSON.stringify(row)}\n`).join('');
  const lines = [columnNames(code), ...rows.map((row) => Object.values(row))];
  return lines.map((cells) => `${cells.map(toCsvCell).join(',')}\n`).join('');
}
