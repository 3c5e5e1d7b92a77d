// `schema --typescript`: an interface for each table's rows as `query` gives them, and one that names the tables.
import type { DataType, Schema, StoredTable, TableSchema } from '@millrace/core';
import { NameRegistry, splitWords, toPascalCase } from '../openapi/names.js';
import { toKey } from '../openapi/write/text.js';
import { paragraphs } from './text.js';

const VALUE_TYPES: Readonly<Record<DataType, string>> = {
  text: 'string',
  bigint: 'number | bigint',
  double: 'number',
  decimal: 'string',
  bool: 'boolean',
  timestamp: 'string',
  datetime: 'string',
  date: 'string',
  time: 'string',
  binary: 'Uint8Array',
  json: 'unknown',
};

/** Any other column may be null, since a later load may leave it out. */
const FILLED_COLUMNS = ['_mr_id', '_mr_load_id', '_mr_parent_id', '_mr_root_id', '_mr_list_idx'];

function renderColumn({ name, type }: StoredTable['columns'][number]): string {
  const needsNull = type !== 'json' && !FILLED_COLUMNS.includes(name);
  return `  ${toKey(name)}: ${VALUE_TYPES[type]}${needsNull ? ' | null' : ''};`;
}

/** A schema lists only some of Millrace's own columns, so those come from the destination's catalog. */
function listColumns(table: TableSchema, stored: readonly StoredTable[]): StoredTable['columns'] {
  const present = stored.find(({ name }) => name.toLowerCase() === table.name.toLowerCase())?.columns ?? [];
  const isUnlisted = (name: string): boolean => !table.columns.some((column) => column.name === name);
  return [...table.columns, ...present.filter(({ name }) => name.startsWith('_mr_') && isUnlisted(name))];
}

/** `names` picks the tables. Their types are named as if all were picked. */
export function renderTypes(
  schemas: readonly Schema[],
  stored: readonly StoredTable[],
  names: readonly string[],
): string[] {
  const registry = new NameRegistry();
  const tables = schemas
    .flatMap((schema) => schema.tables)
    .map((table) => ({ table, typeName: registry.claim(toPascalCase([...splitWords(table.name), 'row'])) }))
    .filter(({ table }) => names.includes(table.name));
  return paragraphs(
    ['// Written by `millrace schema --typescript`. Decimals and times are exact text.'],
    ...tables.map(({ table, typeName }) => [
      `export interface ${typeName} {`,
      ...listColumns(table, stored).map(renderColumn),
      '}',
    ]),
    [
      'export interface Database {',
      ...tables.map(({ table, typeName }) => `  ${toKey(table.name)}: ${typeName};`),
      '}',
    ],
  );
}
