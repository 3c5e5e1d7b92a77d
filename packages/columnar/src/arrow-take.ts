import { ARROW, getArrowType, isValidAt, offsetAt } from '@millrace/core';
import type { Data, RecordBatch } from 'apache-arrow';

type Values = Uint8Array | Int32Array | BigInt64Array;

function bitsOf(indices: readonly number[], isSet: (index: number) => boolean): Uint8Array {
  const bits = new Uint8Array(Math.ceil(indices.length / 64) * 8);
  indices.forEach((index, at) => (bits[at >> 3]! |= Number(isSet(index)) << (at & 7)));
  return bits;
}

const sameKind = (like: Values, length: number): Values =>
  new (like.constructor as new (length: number) => Values)(length);

function gather(values: Values, indices: readonly number[], stride: number): Values {
  const taken = sameKind(values, indices.length * stride);
  indices.forEach((index, at) => {
    for (let part = 0; part < stride; part++) taken[at * stride + part] = values[index * stride + part]!;
  });
  return taken;
}

function take(data: Data, indices: readonly number[]): Data {
  const { typeId } = getArrowType(data);
  let offsets: Values | undefined;
  let values = data.values as Values | undefined;
  let inner = indices;
  if (data.valueOffsets || typeId === ARROW.fixedList) {
    const items: number[] = [];
    offsets = data.valueOffsets && sameKind(data.valueOffsets as Values, indices.length + 1);
    indices.forEach((index, at) => {
      for (let item = offsetAt(data, index), end = offsetAt(data, index + 1); item < end; item++) items.push(item);
      if (offsets) offsets[at + 1] = offsets instanceof BigInt64Array ? BigInt(items.length) : items.length;
    });
    inner = items;
    values &&= gather(values, items, 1);
  } else if (typeId === ARROW.bool) {
    values = bitsOf(
      indices,
      (index) => ((data.values as Uint8Array)[(data.offset + index) >> 3]! & (1 << ((data.offset + index) & 7))) !== 0,
    );
  } else {
    values &&= gather(values, indices, typeId === ARROW.utf8View || typeId === ARROW.binaryView ? 16 : data.stride);
  }
  const validity = data.nullBitmap?.length ? bitsOf(indices, (index) => isValidAt(data, index)) : undefined;
  const nullCount = typeId === ARROW.null ? indices.length : validity ? -1 : 0;
  const buffers = [offsets, values, validity, undefined] as unknown as Data['buffers'];
  return data.clone(
    data.type,
    0,
    indices.length,
    nullCount,
    buffers,
    data.children.map((child) => take(child, inner)),
    data.variadicBuffers,
  );
}

/** The rows of a batch at rising `indices`, still as columns. */
export function takeRows(batch: RecordBatch, indices: readonly number[]): RecordBatch {
  const first = indices[0] ?? 0;
  if ((indices.at(-1) ?? -1) - first === indices.length - 1) return batch.slice(first, first + indices.length);
  return new (batch.constructor as typeof RecordBatch)(batch.schema, take(batch.data, indices) as RecordBatch['data']);
}
