// Brings a table's schema to the columns of a load.
import { PipelineError, sameType, type ColumnSchema, type TableData, type Write } from '@millrace/core';
import { storedColumns } from '@millrace/connector/sql/columns';
import { isPrimitive, getSchema, type IcebergField, type PrimitiveField } from '../format/metadata.js';
import { findConversion, hasMark, toIcebergType, isSameType, JSON_MARK, UNTYPED_MARK } from '../format/types.js';
import { parseDecimalType } from '../format/values.js';
import type { IcebergTable } from '../namespace.js';

/** A column of the rows to write. */
export interface IncomingColumn {
  readonly name: string;
  readonly type: string;
  readonly doc?: string;
  /** The type that Millrace last had for it, if that has changed. */
  readonly was?: string;
}

export interface ColumnMapping {
  readonly wanted: IncomingColumn;
  readonly field: PrimitiveField;
}

const markColumn = (column: ColumnSchema): string | undefined =>
  column.untyped ? UNTYPED_MARK : column.type === 'json' ? JSON_MARK : undefined;

export function listIncomingColumns(write: Write, table: TableData): IncomingColumn[] {
  const previous = new Map(
    write.previous?.tables.find(({ name }) => name === table.name)?.columns.map((column) => [column.name, column]),
  );
  return storedColumns(write, table).map(([name, type], index) => {
    const [column, was] = [table.columns[index], previous.get(name)];
    const hasChanged = column && was && !was.untyped && (column.untyped || !sameType(was, column));
    return {
      name,
      type: toIcebergType(type),
      doc: column && markColumn(column),
      ...(hasChanged && { was: toIcebergType(was) }),
    };
  });
}

function isPromotion(from: string, to: string): boolean {
  const [old, wider] = [parseDecimalType(from), parseDecimalType(to)];
  return old !== undefined && wider !== undefined && old.scale === wider.scale && old.precision < wider.precision;
}

/** The field as it must become. A type changes by way of a new id, which leaves the old values behind. */
function evolveField(
  { name: table, metadata }: IcebergTable,
  field: IcebergField,
  wanted: IncomingColumn,
  truncates: boolean,
  newId: () => number,
): PrimitiveField {
  const { type, doc, was } = wanted;
  const refuse = (problem: string): PipelineError =>
    new PipelineError('SCHEMA_CONFLICT', `The column "${field.name}" of the Iceberg table "${table}" ${problem}`);
  if (!isPrimitive(field))
    throw refuse(
      `is a ${(field.type as { type: string }).type}, which Millrace does not write. Leave that key out of the rows, or choose another "table".`,
    );
  const isUntyped = hasMark(wanted, UNTYPED_MARK);
  const isOursToChange = was !== undefined && isSameType(field.type, was);
  if (hasMark(field, UNTYPED_MARK) || isOursToChange) {
    if (isSameType(field.type, type) || isPromotion(field.type, type)) return { ...field, type, doc };
    if (isOursToChange && !truncates)
      throw refuse(
        `is ${field.type}, which Iceberg cannot change to ${type}. Declare the stored type, or load the table anew with refresh: true.`,
      );
    const isNeeded =
      getSchema(metadata)['identifier-field-ids']?.includes(field.id) ||
      metadata['partition-specs'].some(({ fields }) => fields.some((own) => own['source-id'] === field.id));
    if (!isNeeded) return { id: newId(), name: field.name, required: false, type, doc };
    if (!isUntyped)
      throw refuse(
        `is ${field.type}, and cannot become ${type}, since the table has been partitioned or keyed by it. Drop the table ("millrace drop") and load it again.`,
      );
  }
  if (isUntyped || findConversion('', type, field.type)) return field;
  throw refuse(
    `is ${field.type}, and this load has ${type} values for it. Declare a type that fits in "columns", or choose another "table".`,
  );
}

/** The table's fields after the load, and the one that each wanted column goes to. */
export function mapColumns(
  table: IcebergTable,
  columns: readonly IncomingColumn[],
  truncates: boolean,
): { fields: IcebergField[]; placed: ColumnMapping[]; lastId: number } {
  const { metadata } = table;
  const fields = [...getSchema(metadata).fields];
  const places = new Map([
    ...fields.map(({ name }, index) => [name.toLowerCase(), index] as const),
    ...fields.map(({ name }, index) => [name, index] as const),
  ]);
  const partitionNames = new Set(metadata['partition-specs'].flatMap((spec) => spec.fields.map(({ name }) => name)));
  let lastId = metadata['last-column-id'];
  const placed = columns.map((wanted): ColumnMapping => {
    const { name, type, doc } = wanted;
    const place = places.get(name) ?? places.get(name.toLowerCase());
    if (place === undefined && partitionNames.has(name)) {
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `The Iceberg table "${table.name}" has a partition field "${name}", so it cannot get a column of that name. Rename the key in the rows.`,
      );
    }
    const field =
      place === undefined
        ? { id: ++lastId, name, required: false, type, doc }
        : evolveField(table, fields[place]!, wanted, truncates, () => ++lastId);
    fields[place ?? fields.length] = field;
    return { wanted, field };
  });
  return { fields, placed, lastId };
}
