// A file says little of how large its rows are once they are read: a dictionary holds a repeated value only once.
import { DuckDBTypeId, STRUCT, type DuckDBDataChunk, type DuckDBType } from '@duckdb/node-api';
import { RawVector } from './vector.js';

/** About what a value takes apart from its text. */
const BYTES_PER_VALUE = 16;

/** Adds the bytes of each row's text and list items to `sizes`. Gives the bytes that every row has besides. */
function addSizes(sizes: Float64Array, type: DuckDBType, getVector: () => RawVector): number {
  switch (type.typeId) {
    case DuckDBTypeId.VARCHAR:
    case DuckDBTypeId.BLOB:
      getVector().addStringLengths(sizes);
      return BYTES_PER_VALUE;
    case DuckDBTypeId.STRUCT: {
      const vector = getVector();
      return type.entryTypes.reduce(
        (sum, member, index) => sum + addSizes(sizes, member, () => vector.member(index)),
        0,
      );
    }
    case DuckDBTypeId.LIST:
    case DuckDBTypeId.ARRAY:
      addItemSizes(sizes, getVector(), type, type.valueType);
      return BYTES_PER_VALUE;
    case DuckDBTypeId.MAP:
      addItemSizes(sizes, getVector(), type, STRUCT({ key: type.keyType, value: type.valueType }));
      return BYTES_PER_VALUE;
    default:
      return BYTES_PER_VALUE;
  }
}

function addItemSizes(sizes: Float64Array, vector: RawVector, type: DuckDBType, itemType: DuckDBType): void {
  const lists = vector.lists(type);
  const itemSizes = new Float64Array(lists.items.size);
  const fixedBytes = addSizes(itemSizes, itemType, () => lists.items);
  for (let row = 0; row < vector.size; row++) {
    if (!vector.has(row)) continue;
    const start = lists.start(row);
    const end = start + lists.length(row);
    for (let item = start; item < end; item++) sizes[row]! += fixedBytes + itemSizes[item]!;
  }
}

/** Gives about the bytes in each row of a chunk, counting its first columns, which have these types. */
export function measureRows(chunk: DuckDBDataChunk, types: readonly DuckDBType[]): Float64Array {
  const sizes = new Float64Array(chunk.rowCount);
  const fixedBytes = types.reduce(
    (sum, type, index) => sum + addSizes(sizes, type, () => RawVector.of(chunk, index)),
    0,
  );
  return sizes.map((bytes) => bytes + fixedBytes);
}
