import type { TextColumn } from '@millrace/connector';
import type { FieldDef } from 'pg';

/** By the type's id in the catalog. Every other type stays text. */
const TYPES: Readonly<Record<number, TextColumn['type']>> = {
  16: 'bool',
  17: 'binary',
  20: 'bigint',
  21: 'int16',
  23: 'int32',
  26: 'uint32',
  114: 'json',
  700: 'float32',
  701: 'double',
  1082: 'date',
  1083: 'time',
  1114: 'datetime',
  1184: 'timestamp',
  1700: 'decimal',
  3802: 'json',
};

export function describeField({ name, dataTypeID, dataTypeModifier }: FieldDef): TextColumn {
  const type = TYPES[dataTypeID] ?? 'text';
  // The modifier of a `numeric` is -1 without a declared size. Otherwise it packs the precision and the scale, plus 4.
  if (type !== 'decimal' || dataTypeModifier < 0) return { name, type };
  const size = dataTypeModifier - 4;
  return { name, type, precision: size >> 16, scale: size & 0xffff };
}
