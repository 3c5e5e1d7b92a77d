// Where the columns of a typed source go. Arrow batches and file scans both follow this plan.
import type { ColumnType, SourceField, SourceType } from '@millrace/core';
import type { SchemaEvolution } from './schema/evolution.js';
import {
  LIST_KEY,
  VALUE_KEY,
  type BufferedColumn,
  type ObjectNode,
  type FieldNode,
  type BufferedTable,
} from './schema/buffered-tables.js';

export interface ColumnPlacement {
  readonly kind: 'column';
  readonly slot: FieldNode;
  readonly column: BufferedColumn;
  readonly from: SourceType;
}

export type Placement =
  | ColumnPlacement
  | { readonly kind: 'struct'; readonly members: readonly Placement[] }
  | { readonly kind: 'list'; readonly table: BufferedTable; readonly item: Placement };

export const isContainer = (type: SourceType): type is Exclude<SourceType, ColumnType | { type: 'empty' }> =>
  type.type === 'struct' || type.type === 'list';

/** `level` counts the objects and lists around the slot. */
export function placeValue(evolution: SchemaEvolution, slot: FieldNode, from: SourceType, level: number): Placement {
  if (!isContainer(from))
    return { kind: 'column', slot, from, column: evolution.adopt(slot, from.type === 'empty' ? undefined : from) };
  if (
    slot.declared?.type ||
    slot.declared?.hardDelete ||
    level >= (evolution.context.options.maxTableNesting ?? Infinity)
  ) {
    return { kind: 'column', slot, from, column: evolution.adopt(slot, { type: 'json' }) };
  }
  if (from.type === 'struct') return placeFields(evolution, evolution.ensureObject(slot), from.fields, level + 1);
  const table = evolution.ensureNestedTable(slot);
  if (from.item.type === 'struct')
    return { kind: 'list', table, item: placeFields(evolution, table.scope, from.item.fields, level + 1) };
  const itemSlot = evolution.ensureField(table.scope, from.item.type === 'list' ? LIST_KEY : VALUE_KEY);
  return { kind: 'list', table, item: placeValue(evolution, itemSlot, from.item, level + 1) };
}

export function placeFields(
  evolution: SchemaEvolution,
  scope: ObjectNode,
  fields: readonly SourceField[],
  level: number,
): Placement {
  evolution.registerKeys(
    scope,
    fields.map(({ key }) => key),
  );
  return {
    kind: 'struct',
    members: fields.map(({ key, type }) => placeValue(evolution, scope.byKey.get(key)!, type, level)),
  };
}

export function listLeaves(placement: Placement): ColumnPlacement[] {
  if (placement.kind === 'column') return [placement];
  return placement.kind === 'list' ? listLeaves(placement.item) : placement.members.flatMap(listLeaves);
}

/** Whether each key that may not be null has a column here, where a fast path can check it. */
export function coversRequired(evolution: SchemaEvolution, slots: readonly FieldNode[]): boolean {
  return evolution.checked.every((required) =>
    slots.some((slot) => slot.declarations.includes(required) && !(required.isKey && slot.scope.table.parent)),
  );
}
