// Copies some rows of an Arrow batch into a new batch, buffer by buffer.
import { ARROW, getArrowType, isValidAt, offsetAt } from '@millrace/core';
import type { Data, RecordBatch } from 'apache-arrow';

type ArrowBuffer = Uint8Array | Int32Array | BigInt64Array;

/** A text or binary view takes this many bytes. */
const VIEW_BYTES = 16;
/** Arrow counts the nulls itself when it is given this. */
const UNKNOWN_NULL_COUNT = -1;

function takeBits(indices: readonly number[], isSet: (index: number) => boolean): Uint8Array {
  const bits = new Uint8Array(Math.ceil(indices.length / 64) * 8);
  indices.forEach((index, target) => {
    if (isSet(index)) bits[target >> 3]! |= 1 << (target & 7);
  });
  return bits;
}

/** Makes an empty typed array of the same class. */
function allocateLike(buffer: ArrowBuffer, length: number): ArrowBuffer {
  return new (buffer.constructor as new (length: number) => ArrowBuffer)(length);
}

/** Each value takes `stride` elements of the buffer. */
function takeValues(values: ArrowBuffer, indices: readonly number[], stride: number): ArrowBuffer {
  const taken = allocateLike(values, indices.length * stride);
  indices.forEach((index, target) => {
    for (let part = 0; part < stride; part++) taken[target * stride + part] = values[index * stride + part]!;
  });
  return taken;
}

/** For text, bytes or lists: finds the indices of the rows' items, and the rows' offsets among those. */
function takeItems(data: Data, indices: readonly number[]): { items: number[]; offsets: ArrowBuffer | undefined } {
  const items: number[] = [];
  // A fixed-size list has no offsets.
  const offsets = data.valueOffsets && allocateLike(data.valueOffsets as ArrowBuffer, indices.length + 1);
  indices.forEach((index, target) => {
    const end = offsetAt(data, index + 1);
    for (let item = offsetAt(data, index); item < end; item++) items.push(item);
    if (offsets) offsets[target + 1] = offsets instanceof BigInt64Array ? BigInt(items.length) : items.length;
  });
  return { items, offsets };
}

function take(data: Data, indices: readonly number[]): Data {
  const { typeId } = getArrowType(data);
  let offsets: ArrowBuffer | undefined;
  let values = data.values as ArrowBuffer | undefined;
  let childIndices = indices;
  if (data.valueOffsets || typeId === ARROW.fixedList) {
    const taken = takeItems(data, indices);
    offsets = taken.offsets;
    childIndices = taken.items;
    values &&= takeValues(values, taken.items, 1);
  } else if (typeId === ARROW.bool) {
    const bits = data.values as Uint8Array;
    values = takeBits(indices, (index) => {
      const bit = data.offset + index;
      return (bits[bit >> 3]! & (1 << (bit & 7))) !== 0;
    });
  } else {
    const isView = typeId === ARROW.utf8View || typeId === ARROW.binaryView;
    values &&= takeValues(values, indices, isView ? VIEW_BYTES : data.stride);
  }
  const validity = data.nullBitmap?.length ? takeBits(indices, (index) => isValidAt(data, index)) : undefined;
  let nullCount = validity ? UNKNOWN_NULL_COUNT : 0;
  if (typeId === ARROW.null) nullCount = indices.length;
  const buffers = [offsets, values, validity, undefined] as unknown as Data['buffers'];
  const children = data.children.map((child) => take(child, childIndices));
  return data.clone(data.type, 0, indices.length, nullCount, buffers, children, data.variadicBuffers);
}

/** Returns a batch of the rows at `indices`, which must be in rising order. */
export function takeRows(batch: RecordBatch, indices: readonly number[]): RecordBatch {
  const first = indices[0] ?? 0;
  const last = indices.at(-1) ?? -1;
  const areAdjacent = last - first === indices.length - 1;
  if (areAdjacent) return batch.slice(first, last + 1);
  // The class comes from the batch, so that this file does not load Arrow.
  const Batch = batch.constructor as typeof RecordBatch;
  return new Batch(batch.schema, take(batch.data, indices) as RecordBatch['data']);
}
