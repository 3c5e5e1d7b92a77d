// Table metadata, spelt as the Iceberg spec spells it.
import { PipelineError } from '@millrace/core';

export type Properties = Readonly<Partial<Record<string, string>>>;

/** A 64-bit integer from JSON: a number if that is safe. Two of one value are therefore `===`. */
export type Id = number | bigint;

export interface Field {
  readonly id: number;
  readonly name: string;
  readonly required: boolean;
  readonly type: string | { readonly type: 'struct' | 'list' | 'map'; readonly fields?: readonly Field[] };
  readonly doc?: string;
}

/** A field that is no struct, list or map. */
export interface Primitive extends Field {
  readonly type: string;
}

export interface Schema {
  readonly type: 'struct';
  readonly 'schema-id': number;
  readonly 'identifier-field-ids'?: readonly number[];
  readonly fields: readonly Field[];
}

export interface SpecField {
  readonly 'source-id': number;
  readonly 'field-id': number;
  readonly name: string;
  readonly transform: string;
}

export interface Spec {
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

export interface Snapshot {
  readonly 'snapshot-id': Id;
  readonly 'parent-snapshot-id'?: Id | null;
  readonly 'sequence-number'?: number;
  readonly 'timestamp-ms': number;
  readonly 'manifest-list': string;
  readonly summary?: Properties;
  readonly 'schema-id'?: number;
}

export interface Ref {
  readonly 'snapshot-id': Id;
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
  readonly schemas: readonly Schema[];
  readonly 'current-schema-id': number;
  readonly 'partition-specs': readonly Spec[];
  readonly 'default-spec-id': number;
  readonly 'last-partition-id': number;
  readonly 'sort-orders': readonly SortOrder[];
  readonly 'default-sort-order-id': number;
  readonly properties?: Properties;
  readonly 'current-snapshot-id'?: Id | null;
  readonly snapshots?: readonly Snapshot[];
  readonly refs?: Readonly<Partial<Record<string, Ref>>>;
}

export type Update = { readonly action: string; readonly schema?: Schema; readonly snapshot?: Snapshot } & Readonly<
  Record<string, unknown>
>;

export interface Commit {
  readonly requirements: readonly Readonly<Record<string, unknown>>[];
  readonly updates: readonly Update[];
}

export const FORMAT_VERSION = 2;

export const isPrimitive = (field: Field): field is Primitive => typeof field.type === 'string';

export const schemaOf = (metadata: TableMetadata, id: number = metadata['current-schema-id']): Schema =>
  metadata.schemas.find((schema) => schema['schema-id'] === id)!;

export const specOf = (metadata: TableMetadata, id: number = metadata['default-spec-id']): Spec =>
  metadata['partition-specs'].find((spec) => spec['spec-id'] === id)!;

export function sortOrderOf(metadata: TableMetadata): SortOrder {
  return (
    metadata['sort-orders'].find((order) => order['order-id'] === metadata['default-sort-order-id']) ?? {
      'order-id': 0,
      fields: [],
    }
  );
}

export function snapshotOf(
  metadata: TableMetadata,
  id: Id | null | undefined = metadata['current-snapshot-id'],
): Snapshot | undefined {
  return metadata.snapshots?.find((snapshot) => snapshot['snapshot-id'] === id);
}

export const locationOf = (metadata: TableMetadata): string => metadata.location.replace(/\/+$/, '');

const flatten = (fields: readonly Field[]): Field[] =>
  fields.flatMap((field) => (typeof field.type === 'string' ? field : flatten(field.type.fields ?? [])));

/** A partition's source may lie in a struct, or have been dropped since. */
export function sourceOf(metadata: TableMetadata, id: number): Primitive | undefined {
  for (const schema of [schemaOf(metadata), ...metadata.schemas.toReversed()]) {
    const found = flatten(schema.fields).find((field) => field.id === id);
    if (found) return found as Primitive;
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
