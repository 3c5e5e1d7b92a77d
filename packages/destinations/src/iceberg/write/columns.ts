// Maps the columns of a load to the fields of a table, and evolves the table's schema where it must.
import { storedColumns } from '@millrace/connector/sql/columns';
import { PipelineError, sameType, type ColumnSchema, type TableData, type Write } from '@millrace/core';
import {
  getSchema,
  isPrimitive,
  type IcebergField,
  type PrimitiveField,
  type TableMetadata,
} from '../format/metadata.js';
import { findConversion, hasMark, isSameType, JSON_MARK, toIcebergType, UNTYPED_MARK } from '../format/types.js';
import { parseDecimalType } from '../format/values.js';
import type { IcebergTable } from '../namespace.js';

/** A column of the rows to write, with an Iceberg type. */
export interface IncomingColumn {
  readonly name: string;
  readonly type: string;
  readonly doc?: string;
  /** The type that Millrace last had for the column, if this load changes it. */
  readonly previousType?: string;
}

/** An incoming column, and the field that its values go to. */
export interface ColumnMapping {
  readonly incoming: IncomingColumn;
  readonly field: PrimitiveField;
}

export interface EvolvedSchema {
  readonly fields: readonly IcebergField[];
  readonly mappings: readonly ColumnMapping[];
  readonly lastFieldId: number;
}

function chooseMark(column: ColumnSchema): string | undefined {
  if (column.untyped) return UNTYPED_MARK;
  return column.type === 'json' ? JSON_MARK : undefined;
}

function isRetyped(previous: ColumnSchema, column: ColumnSchema): boolean {
  return !previous.untyped && (column.untyped || !sameType(previous, column));
}

export function listIncomingColumns(write: Write, table: TableData): IncomingColumn[] {
  const previousTable = write.previous?.tables.find(({ name }) => name === table.name);
  const previousColumns = new Map(previousTable?.columns.map((column) => [column.name, column]));
  return storedColumns(write, table).map(([name, type], index) => {
    // Millrace's own columns come after the table's, and have no entry here.
    const column = table.columns[index];
    const previous = previousColumns.get(name);
    return {
      name,
      type: toIcebergType(type),
      doc: column && chooseMark(column),
      previousType: column && previous && isRetyped(previous, column) ? toIcebergType(previous) : undefined,
    };
  });
}

/** Finds a column of the load by its name, or else by its name in any case. The load must have it. */
export function findMapping(mappings: readonly ColumnMapping[], name: string): ColumnMapping {
  const mapping =
    mappings.find(({ incoming }) => incoming.name === name) ??
    mappings.find(({ incoming }) => incoming.name.toLowerCase() === name.toLowerCase());
  if (!mapping) throw new Error(`The load has no column "${name}".`);
  return mapping;
}

/** Of the promotions that Iceberg allows, only a wider decimal can arise between Millrace's types. */
function isPromotion(from: string, to: string): boolean {
  const old = parseDecimalType(from);
  const wider = parseDecimalType(to);
  return old !== undefined && wider !== undefined && old.scale === wider.scale && old.precision < wider.precision;
}

function isKeyOrPartitionSource(metadata: TableMetadata, id: number): boolean {
  if (getSchema(metadata)['identifier-field-ids']?.includes(id)) return true;
  return metadata['partition-specs'].some(({ fields }) => fields.some((field) => field['source-id'] === id));
}

/** Returns the field as it must become. A type changes by way of a new field id, which leaves the old values behind. */
function evolveField(
  table: IcebergTable,
  field: IcebergField,
  incoming: IncomingColumn,
  truncates: boolean,
  newId: () => number,
): PrimitiveField {
  const { type, doc, previousType } = incoming;
  const conflict = (problem: string, advice: string): PipelineError =>
    new PipelineError(
      'SCHEMA_CONFLICT',
      `The column "${field.name}" of the Iceberg table "${table.name}" ${problem}. ${advice}`,
    );
  if (!isPrimitive(field)) {
    throw conflict(
      `is a ${(field.type as { type: string }).type}, which Millrace does not write`,
      'Leave that key out of the rows, or choose another "table".',
    );
  }
  const isUntyped = hasMark(incoming, UNTYPED_MARK);
  // Millrace changes only a type that it chose itself.
  const isRetyping = previousType !== undefined && isSameType(field.type, previousType);
  if (isRetyping || hasMark(field, UNTYPED_MARK)) {
    if (isSameType(field.type, type) || isPromotion(field.type, type)) return { ...field, type, doc };
    if (isRetyping && !truncates) {
      throw conflict(
        `is ${field.type}, which Iceberg cannot change to ${type}`,
        'Declare the stored type, or load the table anew with refresh: true.',
      );
    }
    if (!isKeyOrPartitionSource(table.metadata, field.id))
      return { id: newId(), name: field.name, required: false, type, doc };
    if (!isUntyped) {
      throw conflict(
        `is ${field.type}, and cannot become ${type}, since the table has been partitioned or keyed by it`,
        'Drop the table ("millrace drop") and load it again.',
      );
    }
  }
  if (isUntyped || findConversion('', type, field.type)) return field;
  throw conflict(
    `is ${field.type}, and this load has ${type} values for it`,
    'Declare a type that fits in "columns", or choose another "table".',
  );
}

/** Works out the table's fields after the load, and which of them each incoming column goes to. */
export function mapColumns(table: IcebergTable, columns: readonly IncomingColumn[], truncates: boolean): EvolvedSchema {
  const { metadata } = table;
  const fields = [...getSchema(metadata).fields];
  const stored = fields.map((field, index) => ({ field, index }));
  // An exact name comes last, so that it wins over one that differs in case.
  const storedByName = new Map([
    ...stored.map((entry) => [entry.field.name.toLowerCase(), entry] as const),
    ...stored.map((entry) => [entry.field.name, entry] as const),
  ]);
  const partitionNames = new Set(metadata['partition-specs'].flatMap((spec) => spec.fields.map(({ name }) => name)));
  let lastFieldId = metadata['last-column-id'];
  const newId = (): number => ++lastFieldId;

  const mappings = columns.map((incoming): ColumnMapping => {
    const { name, type, doc } = incoming;
    const match = storedByName.get(name) ?? storedByName.get(name.toLowerCase());
    if (match) {
      const field = evolveField(table, match.field, incoming, truncates, newId);
      match.field = field;
      fields[match.index] = field;
      return { incoming, field };
    }
    if (partitionNames.has(name)) {
      throw new PipelineError(
        'SCHEMA_CONFLICT',
        `The Iceberg table "${table.name}" has a partition field "${name}", so it cannot get a column of that name. ` +
          'Rename the key in the rows.',
      );
    }
    const field = { id: newId(), name, required: false, type, doc };
    fields.push(field);
    return { incoming, field };
  });
  return { fields, mappings, lastFieldId };
}
