// Follows a migration of a change log's table, by the rules that a table with a cursor has.
import {
  describeType,
  findMaskKind,
  keyList,
  PipelineError,
  sameType,
  type Alteration,
  type ColumnSchema,
  type ColumnType,
} from '@millrace/core';
import type { StateDocument } from '../incremental/state-document.js';
import { findWiderType } from '../migrations/widening.js';
import type { TableChanges } from './table-changes.js';

function chooseType({ output }: TableChanges, key: string, stored: ColumnSchema, source: ColumnType): ColumnType {
  const { rootName, context } = output.evolution;
  const isRefused = stored.type === 'bigint' && source.type === 'double' && !context.abilities.widensIntegers;
  const type = isRefused ? undefined : findWiderType(stored, source);
  if (type) return type;
  const fitsText = stored.type === 'text' && source.type !== 'binary' && source.type !== 'json';
  const cure = fitsText ? `Declare it in "columns" with type: 'text'` : 'Give the table a new "table"';
  throw new PipelineError(
    'SCHEMA_CONFLICT',
    `The column "${key}" of "${rootName}" is now ${describeType(source)}, and the ${describeType(stored)} values that ` +
      `have loaded might not survive that change. ${cure}. Or load the tables anew with refresh: true, which loses ` +
      'the rows that the source no longer has.',
  );
}

/** Call it with empty buffers. If the table `keepsRows`, its columns get types that hold their old values too. */
export function alterColumns(table: TableChanges, types: Alteration['types'] = {}, keepsRows: boolean): void {
  const { evolution } = table.output;
  const { mask, schemaContract } = table.definition;
  for (const [key, source] of Object.entries(types)) {
    const field = evolution.findTopField(key);
    // A declared type stays, and a masked column has the type of what its mask gives.
    if (!field?.column || field.column.untyped || field.declared?.type || findMaskKind(mask, key)) continue;
    const stored = field.column.toSchema();
    const type = keepsRows ? chooseType(table, key, stored, source) : source;
    if (sameType(stored, type)) continue;
    const mode = schemaContract?.dataType ?? 'evolve';
    if (mode === 'evolve') evolution.alterType(key, type);
    if (mode !== 'freeze') continue;
    throw new PipelineError(
      'CONTRACT_VIOLATED',
      `The column "${key}" of "${evolution.rootName}" is now ${describeType(source)}, but the schemaContract has ` +
        "dataType: 'freeze'. Undo the migration, or relax the contract.",
    );
  }
}

const keyNote = (table: string): string => `key of ${table}`;

/** Gives the primary key by which a change log matches a table's rows. It is empty for any other resource. */
export const readKeyPaths = ({ notes }: StateDocument, table: string): string[] =>
  JSON.parse(notes?.[keyNote(table)] ?? '[]') as string[];

/** Saves how a table's rows are matched. While it `keepsRows`, another way is refused: changes would miss those rows. */
export function rememberMatching(table: TableChanges, notes: Map<string, string>, keepsRows: boolean): void {
  const name = table.output.evolution.rootName;
  const refuse = (problem: string): PipelineError =>
    new PipelineError('SCHEMA_CONFLICT', `${problem}. Load it anew with refresh: true.`);
  const key = JSON.stringify(keyList(table.definition.primaryKey).toSorted());
  const storedKey = notes.get(keyNote(name));
  if (keepsRows && storedKey !== undefined) {
    if (storedKey !== key)
      throw refuse(
        `The primary key of "${name}" was ${storedKey} and is now ${key}, so changes would miss its stored rows`,
      );
    if (notes.has(`history of ${name}`) !== (table.plan.disposition === 'scd2'))
      throw refuse(
        `The writeDisposition of "${name}" is now '${table.plan.disposition}', and its rows were not written so`,
      );
  }
  notes.set(keyNote(name), key);
  if (table.plan.disposition === 'scd2') notes.set(`history of ${name}`, 'scd2');
  else notes.delete(`history of ${name}`);
}
