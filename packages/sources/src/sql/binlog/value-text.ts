// Prints the log's decimals and times as the server does in a result.
import { sizeOfDigits } from './table-map.js';

const pad = (value: number, digits: number = 2): string => String(value).padStart(digits, '0');

/** Digits come in groups of nine. The sign is the first bit, inverted, and a negative value has all its bits inverted. */
export function printDecimal(bytes: Buffer, start: number, precision: number, scale: number): string {
  const mask = bytes.readUInt8(start) & 0x80 ? 0 : 0xff;
  let at = start;
  function readGroup(digits: number): string {
    let value = 0;
    for (const end = at + sizeOfDigits(digits); at < end; at++)
      value = value * 256 + (bytes.readUInt8(at) ^ mask ^ (at === start ? 0x80 : 0));
    return digits === 0 ? '' : pad(value, digits);
  }

  let whole = readGroup((precision - scale) % 9);
  while (whole.length < precision - scale) whole += readGroup(9);
  let fraction = '';
  while (fraction.length < scale) fraction += readGroup(Math.min(9, scale - fraction.length));
  return `${mask ? '-' : ''}${whole.replace(/^0+/, '') || '0'}${scale > 0 ? '.' : ''}${fraction}`;
}

export const printFraction = (micros: number, scale: number): string =>
  scale === 0 ? '' : `.${pad(micros, 6).slice(0, scale)}`;

/** Prints hours, minutes and seconds that are packed in one number, with six bits for each of the last two. */
export const printClock = (packed: number): string =>
  `${pad(packed >> 12)}:${pad((packed >> 6) & 63)}:${pad(packed & 63)}`;

/** Prints a date and a time that are packed in 39 bits, of which the time has the last 17. */
export function printPackedMoment(packed: number): string {
  const date = Math.floor(packed / 2 ** 17);
  const months = date >> 5;
  return `${pad(Math.floor(months / 13), 4)}-${pad(months % 13)}-${pad(date & 31)} ${printClock(packed % 2 ** 17)}`;
}

/** A fraction has one byte for each two digits. */
function readMicros(bytes: Buffer, at: number, scale: number): number {
  const size = Math.ceil(scale / 2);
  return size === 0 ? 0 : bytes.readUIntBE(at, size) * 100 ** (3 - size);
}

export function printDate(bytes: Buffer, start: number): string {
  const packed = bytes.readUIntLE(start, 3);
  return `${pad(packed >> 9, 4)}-${pad((packed >> 5) & 15)}-${pad(packed & 31)}`;
}

export function printDatetime(bytes: Buffer, start: number, scale: number): string {
  const moment = printPackedMoment(bytes.readUIntBE(start, 5) - 2 ** 39);
  return moment + printFraction(readMicros(bytes, start + 5, scale), scale);
}

export function printTimestamp(bytes: Buffer, start: number, scale: number): string {
  const [seconds, micros] = [bytes.readUInt32BE(start), readMicros(bytes, start + 4, scale)];
  const isZero = seconds === 0 && micros === 0;
  const iso = isZero ? '0000-00-00T00:00:00' : new Date(seconds * 1000).toISOString();
  return `${iso.slice(0, 10)} ${iso.slice(11, 19)}${printFraction(micros, scale)}`;
}

/** The clock and the fraction are one signed number, offset by half its range. */
export function printTime(bytes: Buffer, start: number, scale: number): string {
  const fractionSize = Math.ceil(scale / 2);
  const size = 3 + fractionSize;
  const signed = bytes.readUIntBE(start, size) - 2 ** (size * 8 - 1);
  const unit = 256 ** fractionSize;
  const micros = (Math.abs(signed) % unit) * 100 ** (3 - fractionSize);
  return `${signed < 0 ? '-' : ''}${printClock(Math.floor(Math.abs(signed) / unit))}${printFraction(micros, scale)}`;
}
