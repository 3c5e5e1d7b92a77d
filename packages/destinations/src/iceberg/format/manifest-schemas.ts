// The records of manifests and manifest lists in format version 2, with the spec's names and field ids.
import { countSignedBytes, getStorageKind, parseDecimalType, type IcebergValue } from './values.js';

export const STATUS = { existing: 0, added: 1, deleted: 2 } as const;
export const CONTENT = { data: 0, positionDeletes: 1, equalityDeletes: 2 } as const;
/** The field ids of the columns of a position delete file. */
export const DELETE_IDS = { file_path: 2147483546, pos: 2147483545 } as const;

/** One statistic of a file, as a list of field ids and values. */
export type FieldMetrics<Item> = readonly { readonly key: number; readonly value: Item }[] | null;

/** A data file or a delete file. */
export interface ContentFile {
  readonly content: number;
  readonly file_path: string;
  readonly file_format: string;
  /** The partition's values, in the order of its spec's fields. */
  readonly partition: readonly (IcebergValue | null)[];
  readonly record_count: bigint;
  readonly file_size_in_bytes: bigint;
  readonly column_sizes?: FieldMetrics<bigint>;
  readonly value_counts?: FieldMetrics<bigint>;
  readonly null_value_counts?: FieldMetrics<bigint>;
  readonly nan_value_counts?: FieldMetrics<bigint>;
  readonly lower_bounds?: FieldMetrics<Buffer>;
  readonly upper_bounds?: FieldMetrics<Buffer>;
  readonly split_offsets?: readonly bigint[] | null;
  readonly sort_order_id?: number | null;
  readonly referenced_data_file?: string | null;
}

/** An added entry may leave its ids and numbers null, and then inherits them from its manifest. */
export interface ManifestEntry {
  readonly status: number;
  readonly snapshot_id: bigint | null;
  readonly sequence_number: bigint | null;
  readonly file_sequence_number: bigint | null;
  readonly data_file: ContentFile;
}

export interface PartitionSummary {
  readonly contains_null: boolean;
  readonly contains_nan: boolean | null;
  readonly lower_bound: Buffer | null;
  readonly upper_bound: Buffer | null;
}

/** A manifest's record in a manifest list. */
export interface ManifestFile {
  readonly manifest_path: string;
  readonly manifest_length: bigint;
  readonly partition_spec_id: number;
  /** 0 if it lists data files, and 1 if it lists delete files. */
  readonly content: number;
  readonly sequence_number: bigint;
  readonly min_sequence_number: bigint;
  readonly added_snapshot_id: bigint;
  readonly added_files_count: number;
  readonly existing_files_count: number;
  readonly deleted_files_count: number;
  readonly added_rows_count: bigint;
  readonly existing_rows_count: bigint;
  readonly deleted_rows_count: bigint;
  readonly partitions: readonly PartitionSummary[] | null;
}

export const findMetric = <Item>(metrics: FieldMetrics<Item> | undefined, id: number): Item | undefined =>
  metrics?.find(({ key }) => key === id)?.value;

interface AvroField {
  readonly 'field-id': number;
  readonly name: string;
  readonly type: unknown;
  readonly default?: null;
}

const required = (id: number, name: string, type: unknown): AvroField => ({ name, type, 'field-id': id });
const optional = (id: number, name: string, type: unknown): AvroField => ({
  name,
  type: ['null', type],
  default: null,
  'field-id': id,
});
const record = (name: string, fields: readonly AvroField[]): object => ({ type: 'record', name, fields });
const list = (id: number, items: unknown): object => ({ type: 'array', items, 'element-id': id });
/** Avro's maps have only text keys, so the spec writes a map by field id as an array of records. */
const byField = (id: number, type: string): object => ({
  type: 'array',
  logicalType: 'map',
  items: record(`k${id}_v${id + 1}`, [required(id, 'key', 'int'), required(id + 1, 'value', type)]),
});

export const LIST_FIELDS: readonly AvroField[] = [
  required(500, 'manifest_path', 'string'),
  required(501, 'manifest_length', 'long'),
  required(502, 'partition_spec_id', 'int'),
  required(517, 'content', 'int'),
  required(515, 'sequence_number', 'long'),
  required(516, 'min_sequence_number', 'long'),
  required(503, 'added_snapshot_id', 'long'),
  required(504, 'added_files_count', 'int'),
  required(505, 'existing_files_count', 'int'),
  required(506, 'deleted_files_count', 'int'),
  required(512, 'added_rows_count', 'long'),
  required(513, 'existing_rows_count', 'long'),
  required(514, 'deleted_rows_count', 'long'),
  optional(
    507,
    'partitions',
    list(
      508,
      record('r508', [
        required(509, 'contains_null', 'boolean'),
        optional(518, 'contains_nan', 'boolean'),
        optional(510, 'lower_bound', 'bytes'),
        optional(511, 'upper_bound', 'bytes'),
      ]),
    ),
  ),
  optional(519, 'key_metadata', 'bytes'),
];

export const LIST_SCHEMA = JSON.stringify(record('manifest_file', LIST_FIELDS));

/** The bytes that Avro's fixed type takes for a decimal. */
export const decimalSize = (precision: number): number => countSignedBytes(10n ** BigInt(precision) - 1n);

function toAvroType(type: string, name: string): unknown {
  const decimal = parseDecimalType(type);
  if (decimal) return { type: 'fixed', name, size: decimalSize(decimal.precision), logicalType: 'decimal', ...decimal };
  if (type === 'uuid') return { type: 'fixed', name, size: 16, logicalType: 'uuid' };
  if (type.startsWith('fixed')) return { type: 'fixed', name, size: Number(/\d+/.exec(type)) };
  if (type === 'date') return { type: 'int', logicalType: 'date' };
  if (type === 'time') return { type: 'long', logicalType: 'time-micros' };
  return type.startsWith('timestamp')
    ? { type: 'long', logicalType: 'timestamp-micros', 'adjust-to-utc': type === 'timestamptz' }
    : getStorageKind(type);
}

export interface PartitionColumn {
  readonly id: number;
  /** The partition field's name, changed to one that Avro allows. */
  readonly name: string;
  readonly type: string;
}

export function manifestSchema(partition: readonly PartitionColumn[]): string {
  const file = record('r2', [
    required(134, 'content', 'int'),
    required(100, 'file_path', 'string'),
    required(101, 'file_format', 'string'),
    required(
      102,
      'partition',
      record(
        'r102',
        partition.map(({ id, name, type }) => optional(id, name, toAvroType(type, `fixed_${id}`))),
      ),
    ),
    required(103, 'record_count', 'long'),
    required(104, 'file_size_in_bytes', 'long'),
    optional(108, 'column_sizes', byField(117, 'long')),
    optional(109, 'value_counts', byField(119, 'long')),
    optional(110, 'null_value_counts', byField(121, 'long')),
    optional(137, 'nan_value_counts', byField(138, 'long')),
    optional(125, 'lower_bounds', byField(126, 'bytes')),
    optional(128, 'upper_bounds', byField(129, 'bytes')),
    optional(131, 'key_metadata', 'bytes'),
    optional(132, 'split_offsets', list(133, 'long')),
    optional(135, 'equality_ids', list(136, 'int')),
    optional(140, 'sort_order_id', 'int'),
    optional(143, 'referenced_data_file', 'string'),
  ]);
  const numbers = [
    optional(1, 'snapshot_id', 'long'),
    optional(3, 'sequence_number', 'long'),
    optional(4, 'file_sequence_number', 'long'),
  ];
  return JSON.stringify(
    record('manifest_entry', [required(0, 'status', 'int'), ...numbers, required(2, 'data_file', file)]),
  );
}
