// An `_id` may have any type, and one collection may mix them. The text "7" and the number 7 are two documents, and a
// column holds them alike. So a row's key is the value together with the name of its type.
import { toInteger } from '@millrace/connector';
import { listElements, type Element } from './bson.js';
import { readDecimal, readValue } from './values.js';

export interface DocumentKey {
  /** An integer, or else text. */
  readonly _id: string | number | bigint;
  readonly _id_type: string;
}

export const KEY_PATHS: readonly (keyof DocumentKey)[] = ['_id', '_id_type'];

const toKey = (_id: DocumentKey['_id'], _id_type: string): DocumentKey => ({ _id, _id_type });

/** To MongoDB, equal numbers are one `_id` whatever their types. */
function integerKey(value: bigint): DocumentKey {
  return toKey(BigInt.asIntN(64, value) === value ? toInteger(value) : String(value), 'integer');
}

function decimalKey(element: Element): DocumentKey {
  const text = String(readDecimal(element));
  const trimmed = text.includes('.') ? text.replace(/\.?0*$/, '') : text;
  return /^-?\d+$/.test(trimmed) ? integerKey(BigInt(trimmed)) : toKey(trimmed, 'decimal');
}

/** JSON that keeps the order of keys, which matters in an `_id`, and names each type that JSON lacks. */
function toJson(element: Element): string {
  const { type, bytes, start } = element;
  if (type === 'array') return `[${listElements(bytes, start).map(toJson).join()}]`;
  if (type === 'object') {
    const members = listElements(bytes, start).map((member) => `${JSON.stringify(member.key)}:${toJson(member)}`);
    return `{${members.join()}}`;
  }
  const { _id, _id_type } = readKey(element);
  if (['integer', 'bool', 'null'].includes(_id_type)) return String(_id);
  return JSON.stringify(_id_type === 'string' ? _id : { [`$${_id_type}`]: _id });
}

export function readKey(element: Element): DocumentKey {
  const { type, bytes, start, end } = element;
  if (type === 'object' || type === 'array') return toKey(toJson(element), type);
  if (type === 'decimal') return decimalKey(element);
  const value = readValue(element);
  if (typeof value === 'string') return toKey(value, type === 'binData' ? 'uuid' : type);
  if (typeof value === 'bigint' || Number.isInteger(value)) return integerKey(BigInt(value as number | bigint));
  if (typeof value === 'number' || typeof value === 'boolean' || value === null) return toKey(String(value), type);
  if (value instanceof Date) return toKey(value.toISOString(), type);
  if (value instanceof Uint8Array && type === 'binData') return toKey(Buffer.from(value).toString('hex'), type);
  return toKey(bytes.toString('hex', start, end), `${type} as BSON`);
}

/** A text that two keys share only if they are equal. */
export const printKey = ({ _id, _id_type }: DocumentKey): string => `${_id_type} ${_id}`;
