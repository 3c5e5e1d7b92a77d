import type { Data, DataType as ArrowDataType, Field } from 'apache-arrow';
import { PipelineError } from './errors.js';
import { MAX_PRECISION, type SourceField, type SourceType } from './types.js';

/** Arrow's type ids. They are part of its format, and naming them here spares every run from importing the library. */
export const ARROW = {
  dictionary: -1,
  null: 1,
  int: 2,
  float: 3,
  binary: 4,
  utf8: 5,
  bool: 6,
  decimal: 7,
  date: 8,
  time: 9,
  timestamp: 10,
  list: 12,
  struct: 13,
  fixedBinary: 15,
  fixedList: 16,
  map: 17,
  largeBinary: 19,
  largeUtf8: 20,
  largeList: 21,
  binaryView: 23,
  utf8View: 24,
} as const;

/** The members of Arrow's type classes, each present on the types that have it. */
export interface ArrowType {
  readonly typeId: number;
  readonly bitWidth: number;
  readonly isSigned: boolean;
  readonly precision: number;
  readonly scale: number;
  /** For times, 0 to 3 from seconds to nanoseconds; for dates, 0 is days and 1 is milliseconds. */
  readonly unit: number;
  readonly timezone?: string | null;
  readonly byteWidth: number;
  readonly listSize: number;
  readonly dictionary: ArrowDataType;
  readonly children: readonly Field[];
}

export const getArrowType = (holder: Field | Data): ArrowType => holder.type as ArrowType;

/** Returns the field of a list's items, or of a map's entries. */
export function getItemField({ children: [item] }: ArrowType): Field {
  if (!item) throw new PipelineError('INVALID_SOURCE', 'An Arrow list or map has no type for its items. Give it one.');
  return item;
}

function toSourceType(field: Field, type: ArrowType = getArrowType(field)): SourceType {
  switch (type.typeId) {
    case ARROW.dictionary:
      return toSourceType(field, type.dictionary as unknown as ArrowType);
    case ARROW.null:
      return { type: 'empty' };
    case ARROW.int:
      return type.bitWidth === 64 && !type.isSigned ? { type: 'decimal', precision: 20, scale: 0 } : { type: 'bigint' };
    case ARROW.float:
      return { type: 'double' };
    case ARROW.bool:
      return { type: 'bool' };
    case ARROW.utf8:
    case ARROW.largeUtf8:
    case ARROW.utf8View:
      return { type: holdsJson(field) ? 'json' : 'text' };
    case ARROW.binary:
    case ARROW.largeBinary:
    case ARROW.fixedBinary:
    case ARROW.binaryView:
      return { type: 'binary' };
    case ARROW.decimal: {
      const scale = Math.max(0, type.scale);
      const precision = Math.max(scale, type.precision + scale - type.scale);
      return precision > MAX_PRECISION ? { type: 'text' } : { type: 'decimal', precision, scale };
    }
    case ARROW.date:
      return { type: 'date' };
    case ARROW.time:
      return { type: 'time' };
    case ARROW.timestamp:
      return { type: type.timezone ? 'timestamp' : 'datetime' };
    case ARROW.map:
      return { type: 'json' };
    case ARROW.struct:
      return { type: 'struct', fields: arrowFields(type.children) };
    case ARROW.list:
    case ARROW.largeList:
    case ARROW.fixedList:
      return { type: 'list', item: toSourceType(getItemField(type)) };
    default:
      throw new PipelineError(
        'INVALID_SOURCE',
        `The Arrow column "${field.name}" has the type ${String(field.type)}, which no column type holds. ` +
          `Cast it to text or a number.`,
      );
  }
}

export const holdsJson = (field: Field): boolean => field.metadata.get('ARROW:extension:name') === 'arrow.json';

/** Whether a database has checked the field's JSON, so that it loads as it is. */
export const holdsCheckedJson = (field: Field): boolean =>
  holdsJson(field) && field.metadata.get('millrace:checked') === 'true';

export function arrowFields(fields: readonly Field[]): SourceField[] {
  const names = new Set<string>();
  return fields.map((field) => {
    if (names.has(field.name))
      throw new PipelineError('INVALID_SOURCE', `An Arrow batch has two columns named "${field.name}". Rename one.`);
    names.add(field.name);
    return { key: field.name, type: toSourceType(field) };
  });
}
