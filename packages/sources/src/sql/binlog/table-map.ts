// The event that describes a table, as it was then, for the rows that follow.
import { bitmapSize, ByteReader } from './byte-reader.js';

/** The log's numbers for the types. */
export const TYPE = {
  tiny: 1,
  short: 2,
  long: 3,
  float: 4,
  double: 5,
  longLong: 8,
  int24: 9,
  date: 10,
  year: 13,
  varchar: 15,
  bit: 16,
  timestamp: 17,
  datetime: 18,
  time: 19,
  compressedBlob: 140,
  compressedVarchar: 141,
  vector: 242,
  json: 245,
  decimal: 246,
  enum: 247,
  set: 248,
  blob: 252,
  char: 254,
  geometry: 255,
} as const;

export interface LoggedColumn {
  readonly type: number;
  /** The bytes of each value. If `isVariable`, those of the length before each value. */
  readonly size: number;
  readonly isVariable?: boolean;
  /** The digits of a decimal, or the bytes of a `char` or `binary`. */
  readonly length?: number;
  /** The digits after the point, in a decimal or a time. */
  readonly scale?: number;
}

export interface TableMap {
  readonly columns: readonly LoggedColumn[];
  /** It is empty if `binlog_row_metadata` was not `FULL`. */
  readonly names: readonly string[];
  readonly key: readonly string[];
  /** By the index of an enum or a set, its labels in the column's character set. */
  readonly labels: ReadonlyMap<number, readonly Buffer[]>;
}

export interface TableName {
  readonly schema: string;
  readonly name: string;
}

const FIXED_SIZES = new Map<number, number>([
  [TYPE.tiny, 1],
  [TYPE.short, 2],
  [TYPE.int24, 3],
  [TYPE.long, 4],
  [TYPE.longLong, 8],
  [TYPE.date, 3],
  [TYPE.year, 1],
]);
/** Without the fraction of a second. */
const TIME_SIZES = { [TYPE.timestamp]: 4, [TYPE.datetime]: 5, [TYPE.time]: 3 };
const FIELD = { names: 4, setLabels: 5, enumLabels: 6, key: 8, keyWithPrefixes: 9 };
/** A table's id and the flags. */
const FIXED_HEADER_SIZE = 8;

export const readTableId = (body: Buffer): number => body.readUIntLE(0, 6);

/** A decimal keeps nine digits in four bytes, and the rest in as few as hold them. */
export const sizeOfDigits = (digits: number): number => Math.floor(digits / 9) * 4 + Math.ceil((digits % 9) / 2);

/** Enums and sets are logged as `char`, with their own type in the metadata. Two of its bits lengthen a long `char`. */
function readCharColumn(metadata: ByteReader): LoggedColumn {
  const [first, second] = [metadata.integer(1), metadata.integer(1)];
  if (first === TYPE.enum || first === TYPE.set) return { type: first, size: second };
  const length = second | ((~first & 0x30) << 4);
  return { type: TYPE.char, size: length > 255 ? 2 : 1, isVariable: true, length };
}

function readColumn(type: number, metadata: ByteReader): LoggedColumn | undefined {
  switch (type) {
    case TYPE.float:
    case TYPE.double:
      return { type, size: metadata.integer(1) };
    case TYPE.blob:
    case TYPE.compressedBlob:
    case TYPE.geometry:
    case TYPE.json:
    case TYPE.vector:
      return { type, size: metadata.integer(1), isVariable: true };
    case TYPE.varchar:
    case TYPE.compressedVarchar:
      return { type, size: metadata.integer(2) > 255 ? 2 : 1, isVariable: true };
    case TYPE.char:
      return readCharColumn(metadata);
    case TYPE.bit:
      return { type, size: bitmapSize(metadata.integer(1)) + metadata.integer(1) };
    case TYPE.decimal: {
      const [length, scale] = [metadata.integer(1), metadata.integer(1)];
      return { type, size: sizeOfDigits(length - scale) + sizeOfDigits(scale), length, scale };
    }
    case TYPE.timestamp:
    case TYPE.datetime:
    case TYPE.time: {
      const scale = metadata.integer(1);
      return { type, size: TIME_SIZES[type] + Math.ceil(scale / 2), scale };
    }
    default: {
      const size = FIXED_SIZES.get(type);
      return size === undefined ? undefined : { type, size };
    }
  }
}

function readName(reader: ByteReader): string {
  const name = reader.packedBytes().toString();
  reader.skip(1);
  return name;
}

export function readTableName(body: Buffer): TableName {
  const reader = new ByteReader(body, FIXED_HEADER_SIZE);
  return { schema: readName(reader), name: readName(reader) };
}

function readList<Item>(bytes: Buffer | undefined, readItem: (reader: ByteReader) => Item): Item[] {
  const items: Item[] = [];
  for (const reader = new ByteReader(bytes ?? Buffer.alloc(0)); !reader.isAtEnd;) items.push(readItem(reader));
  return items;
}

const readLabels = (reader: ByteReader): Buffer[] =>
  Array.from({ length: reader.packedInteger() }, () => reader.packedBytes());

/** Gives `undefined` if a column has a type whose size is not known, so that no row can be read. */
export function parseTableMap(body: Buffer): TableMap | undefined {
  const reader = new ByteReader(body, FIXED_HEADER_SIZE);
  readName(reader);
  readName(reader);
  const types = reader.packedBytes();
  const metadata = new ByteReader(reader.packedBytes());
  const columns: LoggedColumn[] = [];
  for (const type of types) {
    const column = readColumn(type, metadata);
    if (!column) return undefined;
    columns.push(column);
  }
  reader.skip(bitmapSize(columns.length));

  const fields = new Map(readList(reader.rest(), (field) => [field.integer(1), field.packedBytes()] as const));
  const names = readList(fields.get(FIELD.names), (field) => field.packedBytes().toString());
  const keyIndexes = [
    ...readList(fields.get(FIELD.key), (field) => field.packedInteger()),
    ...readList(fields.get(FIELD.keyWithPrefixes), (field) => field.packedInteger()).filter((_, at) => at % 2 === 0),
  ];
  const lists = new Map<number, Buffer[][]>([
    [TYPE.enum, readList(fields.get(FIELD.enumLabels), readLabels)],
    [TYPE.set, readList(fields.get(FIELD.setLabels), readLabels)],
  ]);
  const labels = new Map(columns.map(({ type }, index) => [index, lists.get(type)?.shift() ?? []]));
  return { columns, names, key: keyIndexes.flatMap((index) => names[index] ?? []), labels };
}
