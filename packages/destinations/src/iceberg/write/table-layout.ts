// A table's schema, partition spec and sort order after a load, and the updates that make them so.
import { PipelineError, type PartitionField, type WriteRules } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import {
  getSchema,
  getSortOrder,
  getSpec,
  type IcebergField,
  type PrimitiveField,
  type SortOrder,
  type SpecField,
  type TableMetadata,
  type TableUpdate,
} from '../format/metadata.js';
import type { IcebergTable } from '../namespace.js';
import { mapColumns, type ColumnMapping, type IncomingColumn } from './columns.js';

/** The ids of the spec and the order that a resource asked for. One that something else gave the table outlasts a load that asks for none. */
const OWN_SPEC = 'millrace.spec-id';
const OWN_ORDER = 'millrace.sort-order-id';
/** Stands for the schema, spec or order that the commit has just added. */
const JUST_ADDED = -1;

export type LayoutRules = Pick<WriteRules, 'truncate' | 'partitionBy' | 'clusterBy'>;

export interface TableLayout {
  readonly metadata: TableMetadata;
  readonly updates: readonly TableUpdate[];
  readonly placed: readonly ColumnMapping[];
}

type Plan = Omit<TableLayout, 'placed'>;

const isAlike = <Item>(a: readonly Item[], b: readonly Item[], keyOf: (item: Item) => unknown): boolean =>
  JSON.stringify(a.map(keyOf)) === JSON.stringify(b.map(keyOf));
const after = (ids: readonly number[]): number => Math.max(0, ...ids) + 1;
const setProperty = (name: string, value: number): TableUpdate => ({
  action: 'set-properties',
  updates: { [name]: `${value}` },
});

function withFields({ metadata }: IcebergTable, fields: readonly IcebergField[], lastId: number): Plan {
  const keyOf = ({ id, type, doc }: IcebergField): unknown => [id, type, doc || ''];
  const current = getSchema(metadata);
  if (isAlike(current.fields, fields, keyOf)) return { metadata, updates: [] };
  // A catalog gives a schema that it has its old id.
  const known = metadata.schemas.find((other) =>
    isAlike(other.fields, fields, (field) => [keyOf(field), field.name, field.required]),
  );
  const schema = known ?? {
    ...current,
    'schema-id': after(metadata.schemas.map((other) => other['schema-id'])),
    fields,
  };
  return {
    metadata: {
      ...metadata,
      schemas: [...metadata.schemas, schema],
      'current-schema-id': schema['schema-id'],
      'last-column-id': lastId,
    },
    updates: [
      ...(known ? [] : [{ action: 'add-schema', schema, 'last-column-id': lastId }]),
      { action: 'set-current-schema', 'schema-id': known ? known['schema-id'] : JUST_ADDED },
    ],
  };
}

function withSpec(
  plan: Plan,
  table: string,
  partitionBy: readonly PartitionField[] | undefined,
  fieldOf: (column: string) => PrimitiveField,
): Plan {
  const { metadata } = plan;
  if (
    !partitionBy ||
    (partitionBy.length === 0 && metadata.properties?.[OWN_SPEC] !== `${metadata['default-spec-id']}`)
  )
    return plan;
  const repeated = partitionBy.find((field, index) =>
    partitionBy.slice(0, index).some((other) => isDeepStrictEqual(other, field)),
  );
  if (repeated)
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" is partitioned twice in the same way by "${repeated.column}", which Iceberg does not allow. Name it once.`,
    );
  const times = partitionBy
    .filter(({ transform }) => transform !== 'identity' && transform !== 'bucket')
    .map(({ column }) => column);
  const twice = times.find((column, index) => times.indexOf(column) < index);
  if (twice)
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" is partitioned twice by the time in "${twice}", which Iceberg does not allow. Keep the finer of the two.`,
    );
  const keyOf = (field: Pick<SpecField, 'source-id' | 'transform'>): string =>
    `${field['source-id']} ${field.transform}`;
  const earlier = metadata['partition-specs'].flatMap(({ fields }) => fields);
  let lastId = metadata['last-partition-id'];
  const fields = partitionBy.map(({ column, transform, buckets }): SpecField => {
    const { id, name } = fieldOf(column);
    const own = { 'source-id': id, transform: buckets ? `bucket[${buckets}]` : transform };
    // No later column can take a name that starts with `_mr_`.
    return (
      earlier.find((field) => keyOf(field) === keyOf(own)) ?? {
        ...own,
        'field-id': ++lastId,
        name: transform === 'identity' ? name : `_mr_${name}_${transform}${buckets ?? ''}`,
      }
    );
  });
  if (isAlike(getSpec(metadata).fields, fields, keyOf)) return plan;
  const known = metadata['partition-specs'].find((other) => isAlike(other.fields, fields, keyOf));
  const spec = known ?? { 'spec-id': after(metadata['partition-specs'].map((other) => other['spec-id'])), fields };
  const id = spec['spec-id'];
  return {
    metadata: {
      ...metadata,
      'partition-specs': [...metadata['partition-specs'], spec],
      'default-spec-id': id,
      'last-partition-id': lastId,
    },
    updates: [
      ...plan.updates,
      ...(known ? [] : [{ action: 'add-spec', spec }]),
      { action: 'set-default-spec', 'spec-id': known ? id : JUST_ADDED },
      setProperty(OWN_SPEC, id),
    ],
  };
}

function withOrder(
  plan: Plan,
  clusterBy: readonly string[] | undefined,
  fieldOf: (column: string) => PrimitiveField,
  goneIds: readonly number[],
): Plan {
  const { metadata } = plan;
  const current = getSortOrder(metadata);
  const keeps = !clusterBy || (clusterBy.length === 0 && metadata.properties?.[OWN_ORDER] !== `${current['order-id']}`);
  const fields: SortOrder['fields'] = keeps
    ? current.fields.filter((field) => !goneIds.includes(field['source-id']))
    : clusterBy.map((column) => ({
        'source-id': fieldOf(column).id,
        transform: 'identity',
        direction: 'asc',
        'null-order': 'nulls-last',
      }));
  const keyOf = (field: SortOrder['fields'][number]): unknown => [
    field['source-id'],
    field.transform,
    field.direction,
    field['null-order'],
  ];
  if (isAlike(current.fields, fields, keyOf)) return plan;
  const known = metadata['sort-orders'].find((other) => isAlike(other.fields, fields, keyOf));
  const order = known ?? {
    'order-id': fields.length > 0 ? after(metadata['sort-orders'].map((other) => other['order-id'])) : 0,
    fields,
  };
  const id = order['order-id'];
  const added = known ? [] : [{ action: 'add-sort-order', 'sort-order': order }];
  return {
    metadata: { ...metadata, 'sort-orders': [...metadata['sort-orders'], order], 'default-sort-order-id': id },
    updates: [
      ...plan.updates,
      ...added,
      { action: 'set-default-sort-order', 'sort-order-id': known ? id : JUST_ADDED },
      setProperty(OWN_ORDER, id),
    ],
  };
}

export function planLayout(
  table: IcebergTable,
  columns: readonly IncomingColumn[],
  { truncate, partitionBy, clusterBy }: LayoutRules,
): TableLayout {
  const { fields, placed, lastId } = mapColumns(table, columns, truncate);
  const fieldOf = (column: string): PrimitiveField => findMapping(placed, column).field;
  const goneIds = getSchema(table.metadata).fields.flatMap(({ id }, index) => (fields[index]!.id === id ? [] : id));
  return {
    ...withOrder(
      withSpec(withFields(table, fields, lastId), table.name, partitionBy, fieldOf),
      clusterBy,
      fieldOf,
      goneIds,
    ),
    placed,
  };
}

export const findMapping = (placed: readonly ColumnMapping[], column: string): ColumnMapping =>
  placed.find(({ wanted }) => wanted.name === column) ??
  placed.find(({ wanted }) => wanted.name.toLowerCase() === column.toLowerCase())!;
