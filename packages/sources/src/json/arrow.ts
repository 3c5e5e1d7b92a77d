// Builds Arrow batches from JSON rows. It loads Arrow, so it is imported only when batches are asked for.
import {
  isRecord,
  MAX_PRECISION,
  readTemporal,
  temporalMicros,
  type ArrowPage,
  type RowsPage,
  type Settings,
} from '@millrace/core';
import type { Data, Struct } from 'apache-arrow';
import * as arrow from 'apache-arrow';
import { toObjectRow } from './rows.js';
import { JsonShape, ShapeLearner } from './shape.js';

function buildBitmap(values: readonly unknown[], isSet: (value: unknown) => boolean): Uint8Array {
  const bits = new Uint8Array(Math.ceil(values.length / 64) * 8);
  for (let at = 0; at < values.length; at++) if (isSet(values[at])) bits[at >> 3]! |= 1 << (at & 7);
  return bits;
}

function buildOffsets<Value>(values: readonly (Value | null)[], measure: (value: Value) => number): Int32Array {
  const offsets = new Int32Array(values.length + 1);
  let end = 0;
  values.forEach((value, index) => {
    if (value !== null) end += measure(value);
    offsets[index + 1] = end;
  });
  return offsets;
}

const toBigInt = (value: unknown): bigint => BigInt((value as number | bigint | null) ?? 0);
const toDays = (value: unknown): number => (typeof value === 'string' ? (readTemporal(value)?.days ?? 0) : 0);
function toMicros(value: unknown): bigint {
  const time = typeof value === 'string' ? readTemporal(value) : undefined;
  return time ? temporalMicros(time) : 0n;
}

/** Builds one column. Each of `values` fits the shape, or is null. */
function buildData(shape: JsonShape, values: readonly unknown[]): Data {
  const nullCount = values.reduce((count: number, value) => count + (value === null ? 1 : 0), 0);
  const base = { length: values.length, nullCount, nullBitmap: buildBitmap(values, (value) => value !== null) };
  switch (shape.kind) {
    case 'null':
      return arrow.makeData({ type: new arrow.Null(), length: values.length });
    case 'bool':
      return arrow.makeData({ type: new arrow.Bool(), ...base, data: buildBitmap(values, Boolean) });
    case 'integer':
      return arrow.makeData({ type: new arrow.Int64(), ...base, data: BigInt64Array.from(values, toBigInt) });
    case 'long integer': {
      // A 128-bit decimal is stored as its low and its high 64 bits.
      const halves = BigInt64Array.from(values.flatMap((value) => [toBigInt(value), toBigInt(value) >> 64n]));
      return arrow.makeData({
        type: new arrow.Decimal(0, MAX_PRECISION, 128),
        ...base,
        data: new Uint32Array(halves.buffer),
      });
    }
    case 'fraction':
      return arrow.makeData({ type: new arrow.Float64(), ...base, data: Float64Array.from(values, Number) });
    case 'date':
      return arrow.makeData({ type: new arrow.DateDay(), ...base, data: Int32Array.from(values, toDays) });
    case 'datetime':
    case 'timestamp': {
      const type = new arrow.TimestampMicrosecond(shape.kind === 'timestamp' ? 'UTC' : null);
      return arrow.makeData({ type, ...base, data: BigInt64Array.from(values, toMicros) });
    }
    case 'text': {
      const texts = values as (string | null)[];
      const valueOffsets = buildOffsets(texts, (text) => Buffer.byteLength(text));
      return arrow.makeData({
        type: new arrow.Utf8(),
        ...base,
        valueOffsets,
        data: new TextEncoder().encode(texts.join('')),
      });
    }
    case 'list': {
      const lists = values as (unknown[] | null)[];
      const items = lists.flatMap((list) => list ?? []);
      const child = buildData(shape.item ?? new JsonShape(''), items);
      const type = new arrow.List(new arrow.Field('item', child.type, true));
      return arrow.makeData({ type, ...base, valueOffsets: buildOffsets(lists, (list) => list.length), child });
    }
    case 'object': {
      const valuesAt = (key: string): unknown[] =>
        values.map((object) => (isRecord(object) && Object.hasOwn(object, key) ? object[key] : null));
      const members = [...shape.members].map(([key, member]) => ({ key, data: buildData(member, valuesAt(key)) }));
      const fields = members.map(({ key, data }) => new arrow.Field(key, data.type, true));
      const children = members.map(({ data }) => data);
      return arrow.makeData({ type: new arrow.Struct(fields), ...base, children });
    }
  }
}

/** Turns pages of JSON rows into Arrow batches, typed as the engine would type the rows. */
export async function* toArrowPages(pages: AsyncIterable<RowsPage>, settings: Settings): AsyncGenerator<ArrowPage> {
  const shapes = new ShapeLearner(settings);
  for await (const page of pages) {
    const rows = page.rows.map(toObjectRow);
    rows.forEach((row, index) => shapes.add(row, () => page.locate!(index)));
    const data = buildData(shapes.root, rows) as Data<Struct>;
    yield { kind: 'arrow', batch: new arrow.RecordBatch(new arrow.Schema(data.type.children), data) };
  }
}
