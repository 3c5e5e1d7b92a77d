// Table metadata, spelt as the Iceberg spec spells it.
import { PipelineError } from '@millrace/core';

export type IcebergProperties = Readonly<Partial<Record<string, string>>>;

/** A 64-bit integer from JSON: a number if that is safe. Two of one value are therefore `===`. */
export type SnapshotId = number | bigint;

export interface IcebergField {
  readonly id: number;
  readonly name: string;
  readonly required: boolean;
  readonly type: string | { readonly type: 'struct' | 'list' | 'map'; readonly fields?: readonly IcebergField[] };
  readonly doc?: string;
}

/** A field that is no struct, list or map. */
export interface PrimitiveField extends IcebergField {
  readonly type: string;
}

export interface IcebergSchema {
  readonly type: 'struct';
  readonly 'schema-id': number;
  readonly 'identifier-field-ids'?: readonly number[];
  readonly fields: readonly IcebergField[];
}

export interface SpecField {
  readonly 'source-id': number;
  readonly 'field-id': number;
  readonly name: string;
  readonly transform: string;
}

export interface PartitionSpec {
  readonly 'spec-id': number;
  readonly fields: readonly SpecField[];
}

export interface SortOrder {
  readonly 'order-id': number;
  readonly fields: readonly {
    readonly 'source-id': number;
    readonly transform: string;
    readonly direction: string;
    readonly 'null-order': string;
  }[];
}

export interface IcebergSnapshot {
  readonly 'snapshot-id': SnapshotId;
  readonly 'parent-snapshot-id'?: SnapshotId | null;
  readonly 'sequence-number'?: number;
  readonly 'timestamp-ms': number;
  readonly 'manifest-list': string;
  readonly summary?: IcebergProperties;
  readonly 'schema-id'?: number;
}

export interface SnapshotRef {
  readonly 'snapshot-id': SnapshotId;
  readonly 'min-snapshots-to-keep'?: number;
  readonly 'max-snapshot-age-ms'?: number;
}

export interface TableMetadata {
  readonly 'format-version': number;
  readonly 'table-uuid': string;
  readonly location: string;
  readonly 'last-sequence-number'?: number;
  readonly 'last-updated-ms': number;
  readonly 'last-column-id': number;
  readonly schemas: readonly IcebergSchema[];
  readonly 'current-schema-id': number;
  readonly 'partition-specs': readonly PartitionSpec[];
  readonly 'default-spec-id': number;
  readonly 'last-partition-id': number;
  readonly 'sort-orders': readonly SortOrder[];
  readonly 'default-sort-order-id': number;
  readonly properties?: IcebergProperties;
  readonly 'current-snapshot-id'?: SnapshotId | null;
  readonly snapshots?: readonly IcebergSnapshot[];
  readonly refs?: Readonly<Partial<Record<string, SnapshotRef>>>;
}

export type TableUpdate = {
  readonly action: string;
  readonly schema?: IcebergSchema;
  readonly snapshot?: IcebergSnapshot;
} & Readonly<Record<string, unknown>>;

export interface TableCommit {
  readonly requirements: readonly Readonly<Record<string, unknown>>[];
  readonly updates: readonly TableUpdate[];
}

export const FORMAT_VERSION = 2;

export const isPrimitive = (field: IcebergField): field is PrimitiveField => typeof field.type === 'string';

export const getSchema = (metadata: TableMetadata, id: number = metadata['current-schema-id']): IcebergSchema =>
  metadata.schemas.find((schema) => schema['schema-id'] === id)!;

export const getSpec = (metadata: TableMetadata, id: number = metadata['default-spec-id']): PartitionSpec =>
  metadata['partition-specs'].find((spec) => spec['spec-id'] === id)!;

export function getSortOrder(metadata: TableMetadata): SortOrder {
  return (
    metadata['sort-orders'].find((order) => order['order-id'] === metadata['default-sort-order-id']) ?? {
      'order-id': 0,
      fields: [],
    }
  );
}

export function findSnapshot(
  metadata: TableMetadata,
  id: SnapshotId | null | undefined = metadata['current-snapshot-id'],
): IcebergSnapshot | undefined {
  return metadata.snapshots?.find((snapshot) => snapshot['snapshot-id'] === id);
}

export const getLocation = (metadata: TableMetadata): string => metadata.location.replace(/\/+$/, '');

const flatten = (fields: readonly IcebergField[]): IcebergField[] =>
  fields.flatMap((field) => (typeof field.type === 'string' ? field : flatten(field.type.fields ?? [])));

/** A partition's source may lie in a struct, or have been dropped since. */
export function findSourceField(metadata: TableMetadata, id: number): PrimitiveField | undefined {
  for (const schema of [getSchema(metadata), ...metadata.schemas.toReversed()]) {
    const found = flatten(schema.fields).find((field) => field.id === id);
    if (found) return found as PrimitiveField;
  }
  return undefined;
}

export function checkVersion(name: string, { 'format-version': version }: TableMetadata): void {
  if (version === FORMAT_VERSION) return;
  const cure =
    version < FORMAT_VERSION
      ? 'Set its property "format-version" to 2, or choose another "table".'
      : 'Choose another "table".';
  throw new PipelineError(
    'DESTINATION_FAILED',
    `The Iceberg table "${name}" has format version ${version}, and Millrace works with version ${FORMAT_VERSION} only. ${cure}`,
  );
}
