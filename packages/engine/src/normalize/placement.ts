// Decides which column or table each field of a typed source goes to. Arrow batches and file scans follow this plan.
import type { ColumnType, SourceField, SourceType } from '@millrace/core';
import {
  LIST_KEY,
  VALUE_KEY,
  type BufferedColumn,
  type BufferedTable,
  type FieldNode,
  type ObjectNode,
} from './schema/buffered-tables.js';
import type { SchemaEvolution } from './schema/evolution.js';

export interface ColumnPlacement {
  readonly kind: 'column';
  readonly field: FieldNode;
  readonly column: BufferedColumn;
  /** The type that the source gives its values. */
  readonly from: SourceType;
}

/** A struct's members become columns of the table that it is in. */
export interface StructPlacement {
  readonly kind: 'struct';
  readonly members: readonly Placement[];
}

/** A list's items become rows of a nested table. */
export interface ListPlacement {
  readonly kind: 'list';
  readonly table: BufferedTable;
  readonly item: Placement;
}

export type Placement = ColumnPlacement | StructPlacement | ListPlacement;

export const isContainer = (type: SourceType): type is Exclude<SourceType, ColumnType | { type: 'empty' }> =>
  type.type === 'struct' || type.type === 'list';

/** Makes the columns and tables that a field's values need. `level` counts the objects and lists around the field. */
export function placeValue(evolution: SchemaEvolution, field: FieldNode, from: SourceType, level: number): Placement {
  if (!isContainer(from)) {
    const column = evolution.ensureStatedColumn(field, from.type === 'empty' ? undefined : from);
    return { kind: 'column', field, from, column };
  }
  const { maxTableNesting = Infinity } = evolution.context.options;
  const staysJson = field.declared?.type !== undefined || field.declared?.hardDelete || level >= maxTableNesting;
  if (staysJson) return { kind: 'column', field, from, column: evolution.ensureStatedColumn(field, { type: 'json' }) };
  if (from.type === 'struct') return placeFields(evolution, evolution.ensureObject(field), from.fields, level + 1);

  const table = evolution.ensureNestedTable(field);
  if (from.item.type === 'struct')
    return { kind: 'list', table, item: placeFields(evolution, table.object, from.item.fields, level + 1) };
  const itemField = evolution.ensureField(table.object, from.item.type === 'list' ? LIST_KEY : VALUE_KEY);
  return { kind: 'list', table, item: placeValue(evolution, itemField, from.item, level + 1) };
}

export function placeFields(
  evolution: SchemaEvolution,
  object: ObjectNode,
  fields: readonly SourceField[],
  level: number,
): StructPlacement {
  const keys = fields.map(({ key }) => key);
  evolution.registerKeys(object, keys);
  const members = fields.map(({ key, type }) => placeValue(evolution, object.getField(key), type, level));
  return { kind: 'struct', members };
}

/** The columns that a placement fills, in all its tables. */
export function listLeaves(placement: Placement): ColumnPlacement[] {
  if (placement.kind === 'column') return [placement];
  return placement.kind === 'list' ? listLeaves(placement.item) : placement.members.flatMap(listLeaves);
}

/** Whether each key and each required value has a column among the leaves, where a fast path can check it. */
export function coversRequired(evolution: SchemaEvolution, leaves: readonly ColumnPlacement[]): boolean {
  return evolution.checkedDeclarations.every((declaration) =>
    leaves.some(({ field }) => field.declarations.includes(declaration) && (field.isInRoot || !declaration.isKey)),
  );
}
