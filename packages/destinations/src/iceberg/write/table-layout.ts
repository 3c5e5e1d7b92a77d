// Plans a table's schema, partition spec and sort order after a load, and the updates that make them so.
import { PipelineError, type PartitionField, type TableData, type Write, type WriteRules } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import {
  getSchema,
  getSortOrder,
  getSpec,
  JUST_ADDED,
  type IcebergField,
  type SortField,
  type SpecField,
  type TableMetadata,
  type TableUpdate,
} from '../format/metadata.js';
import { hasMark, UNTYPED_MARK } from '../format/types.js';
import type { IcebergTable } from '../namespace.js';
import {
  findMapping,
  fixedTypeError,
  listIncomingColumns,
  mapColumns,
  type ColumnMapping,
  type EvolvedSchema,
  type IncomingColumn,
  type ReplacedField,
} from './columns.js';

// These properties hold the ids of the spec and the order that a resource asked for. A load that asks for none removes
// only those, and leaves alone a spec or an order that another engine gave the table.
const OWN_SPEC_PROPERTY = 'millrace.spec-id';
const OWN_ORDER_PROPERTY = 'millrace.sort-order-id';

export type LayoutRules = Pick<WriteRules, 'truncate' | 'partitionBy' | 'clusterBy'>;

export interface PlannedLayout {
  /** The table's metadata once `updates` are applied. */
  readonly metadata: TableMetadata;
  readonly updates: readonly TableUpdate[];
  readonly mappings: readonly ColumnMapping[];
  /** The columns whose stored values must be converted. If there are any, all the stored rows are written again. */
  readonly retyped?: readonly ReplacedField[];
  /** Whether columns go, in which case the stored rows are written again too. */
  readonly dropsColumns?: boolean;
}

function haveSameKeys<Item>(a: readonly Item[], b: readonly Item[], toKey: (item: Item) => unknown): boolean {
  return JSON.stringify(a.map(toKey)) === JSON.stringify(b.map(toKey));
}

const nextId = (ids: readonly number[]): number => Math.max(0, ...ids) + 1;

function setProperty(name: string, value: number): TableUpdate {
  return { action: 'set-properties', updates: { [name]: `${value}` } };
}

const fieldKey = ({ id, type, doc }: IcebergField): unknown => [id, type, doc || ''];
const fullFieldKey = (field: IcebergField): unknown => [fieldKey(field), field.name, field.required];

function planSchema(metadata: TableMetadata, { fields, mappings, lastFieldId }: EvolvedSchema): PlannedLayout {
  const current = getSchema(metadata);
  if (haveSameKeys(current.fields, fields, fieldKey)) return { metadata, updates: [], mappings };
  // A catalog gives a schema that it already has its old id, so we must too.
  const known = metadata.schemas.find((other) => haveSameKeys(other.fields, fields, fullFieldKey));
  const usedIds = metadata.schemas.map((other) => other['schema-id']);
  const schema = known ?? { ...current, 'schema-id': nextId(usedIds), fields };
  const id = schema['schema-id'];
  return {
    metadata: {
      ...metadata,
      schemas: [...metadata.schemas, schema],
      'current-schema-id': id,
      'last-column-id': lastFieldId,
    },
    updates: [
      ...(known ? [] : [{ action: 'add-schema', schema, 'last-column-id': lastFieldId }]),
      { action: 'set-current-schema', 'schema-id': known ? id : JUST_ADDED },
    ],
    mappings,
  };
}

function checkPartitionBy(table: string, partitionBy: readonly PartitionField[]): void {
  const repeated = partitionBy.find((field, index) =>
    partitionBy.slice(0, index).some((other) => isDeepStrictEqual(other, field)),
  );
  if (repeated) {
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" is partitioned twice in the same way by "${repeated.column}", which Iceberg does not allow. ` +
        'Name it once.',
    );
  }
  const timeColumns = partitionBy
    .filter(({ transform }) => transform !== 'identity' && transform !== 'bucket')
    .map(({ column }) => column);
  const repeatedTime = timeColumns.find((column, index) => timeColumns.indexOf(column) < index);
  if (repeatedTime) {
    throw new PipelineError(
      'INVALID_OPTION',
      `"${table}" is partitioned twice by the time in "${repeatedTime}", which Iceberg does not allow. ` +
        'Keep the finer of the two.',
    );
  }
}

const specFieldKey = (field: Pick<SpecField, 'source-id' | 'transform'>): string =>
  `${field['source-id']} ${field.transform}`;

function planSpec(
  layout: PlannedLayout,
  table: string,
  partitionBy: readonly PartitionField[] | undefined,
): PlannedLayout {
  const { metadata, mappings } = layout;
  const isOwnSpec = metadata.properties?.[OWN_SPEC_PROPERTY] === `${metadata['default-spec-id']}`;
  if (!partitionBy || (partitionBy.length === 0 && !isOwnSpec)) return layout;
  checkPartitionBy(table, partitionBy);

  const specs = metadata['partition-specs'];
  const earlierFields = specs.flatMap(({ fields }) => fields);
  let lastId = metadata['last-partition-id'];
  const fields = partitionBy.map(({ column, transform, buckets }): SpecField => {
    const source = findMapping(mappings, column).field;
    const definition = { 'source-id': source.id, transform: buckets ? `bucket[${buckets}]` : transform };
    const earlier = earlierFields.find((field) => specFieldKey(field) === specFieldKey(definition));
    if (earlier) return earlier;
    // No later column can take a name that starts with `_mr_`.
    const name = transform === 'identity' ? source.name : `_mr_${source.name}_${transform}${buckets ?? ''}`;
    lastId++;
    // The partition field of a column that has been retyped since has that name already.
    const isTaken = transform !== 'identity' && earlierFields.some((field) => field.name === name);
    return { ...definition, 'field-id': lastId, name: isTaken ? `${name}_${lastId}` : name };
  });
  if (haveSameKeys(getSpec(metadata).fields, fields, specFieldKey)) return layout;

  const known = specs.find((other) => haveSameKeys(other.fields, fields, specFieldKey));
  const spec = known ?? { 'spec-id': nextId(specs.map((other) => other['spec-id'])), fields };
  const id = spec['spec-id'];
  return {
    metadata: { ...metadata, 'partition-specs': [...specs, spec], 'default-spec-id': id, 'last-partition-id': lastId },
    updates: [
      ...layout.updates,
      ...(known ? [] : [{ action: 'add-spec', spec }]),
      { action: 'set-default-spec', 'spec-id': known ? id : JUST_ADDED },
      setProperty(OWN_SPEC_PROPERTY, id),
    ],
    mappings,
  };
}

const sortFieldKey = (field: SortField): unknown => [
  field['source-id'],
  field.transform,
  field.direction,
  field['null-order'],
];

/** `replacedIds` are the fields that leave the schema. No sort order may go on naming one. */
function planSortOrder(
  layout: PlannedLayout,
  clusterBy: readonly string[] | undefined,
  replacedIds: readonly number[],
): PlannedLayout {
  const { metadata, mappings } = layout;
  const current = getSortOrder(metadata);
  const isOwnOrder = metadata.properties?.[OWN_ORDER_PROPERTY] === `${current['order-id']}`;
  const keepsOrder = !clusterBy || (clusterBy.length === 0 && !isOwnOrder);
  const fields: SortField[] = keepsOrder
    ? current.fields.filter((field) => !replacedIds.includes(field['source-id']))
    : clusterBy.map((column) => ({
        'source-id': findMapping(mappings, column).field.id,
        transform: 'identity',
        direction: 'asc',
        'null-order': 'nulls-last',
      }));
  if (haveSameKeys(current.fields, fields, sortFieldKey)) return layout;

  const orders = metadata['sort-orders'];
  const known = orders.find((other) => haveSameKeys(other.fields, fields, sortFieldKey));
  // The id 0 is reserved for no order.
  const newId = fields.length > 0 ? nextId(orders.map((other) => other['order-id'])) : 0;
  const order = known ?? { 'order-id': newId, fields };
  const id = order['order-id'];
  return {
    metadata: { ...metadata, 'sort-orders': [...orders, order], 'default-sort-order-id': id },
    updates: [
      ...layout.updates,
      ...(known ? [] : [{ action: 'add-sort-order', 'sort-order': order }]),
      { action: 'set-default-sort-order', 'sort-order-id': known ? id : JUST_ADDED },
      setProperty(OWN_ORDER_PROPERTY, id),
    ],
    mappings,
  };
}

export const keepLayout = ({ metadata }: IcebergTable): PlannedLayout => ({ metadata, updates: [], mappings: [] });

export function planWithoutColumns(table: IcebergTable, names: readonly string[]): PlannedLayout {
  const { metadata } = table;
  const schema = getSchema(metadata);
  const dropped = schema.fields.filter((field) =>
    names.some((name) => name.toLowerCase() === field.name.toLowerCase()),
  );
  const partitionSourceIds = metadata['partition-specs'].flatMap(({ fields }) =>
    fields.map((each) => each['source-id']),
  );
  const pinned = dropped.find(
    ({ id }) => partitionSourceIds.includes(id) || schema['identifier-field-ids']?.includes(id),
  );
  if (pinned) {
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The column "${pinned.name}" of the Iceberg table "${table.name}" cannot be dropped, since the table has been ` +
        'partitioned or keyed by it. Drop the table ("millrace drop") and load it again without that column.',
    );
  }
  const fields = schema.fields.filter((field) => !dropped.includes(field));
  const withSchema = planSchema(metadata, {
    fields,
    mappings: [],
    replaced: [],
    lastFieldId: metadata['last-column-id'],
  });
  const droppedIds = dropped.map(({ id }) => id);
  return { ...planSortOrder(withSchema, undefined, droppedIds), dropsColumns: dropped.length > 0 };
}

export function planLayout(
  table: IcebergTable,
  columns: readonly IncomingColumn[],
  { truncate, partitionBy, clusterBy }: LayoutRules,
): PlannedLayout {
  const evolved = mapColumns(table, columns);
  const { replaced } = evolved;
  const withSchema = planSchema(table.metadata, evolved);
  const withSpec = planSpec(withSchema, table.name, partitionBy);
  // A spec that another engine gave the table would go on partitioning by the old field.
  const sourceIds = getSpec(withSpec.metadata).fields.map((field) => field['source-id']);
  const stranded = replaced.find(({ old }) => sourceIds.includes(old.id));
  if (stranded) throw fixedTypeError(table.name, stranded.old, stranded.field.type);

  const replacedIds = replaced.map(({ old }) => old.id);
  const retyped = truncate ? [] : replaced.filter(({ old }) => !hasMark(old, UNTYPED_MARK));
  return { ...planSortOrder(withSpec, clusterBy, replacedIds), retyped };
}

/** Only a root table is partitioned and sorted. */
export function pickLayoutRules({ truncate, partitionBy, clusterBy }: Write, { parent }: TableData): LayoutRules {
  return parent ? { truncate } : { truncate, partitionBy, clusterBy };
}

/** Plans the layout of one of a write's tables. */
export function planWriteLayout(table: IcebergTable, write: Write, data: TableData): PlannedLayout {
  return planLayout(table, listIncomingColumns(write, data), pickLayoutRules(write, data));
}
