// Partition transforms as DuckDB SQL, in a connection whose zone is UTC.
import { parseDecimalType, getStorageKind, rawValueSql } from './values.js';

/** Gives `value` a name inside `body`, so that it is written and worked out once. */
const bind = (name: string, value: string, body: string): string =>
  `list_transform([${value}], lambda ${name}: ${body})[1]`;

// Words of 32 bits are held in UBIGINT, in which their products fit.
const word = (value: number): string => `CAST(${value} AS UBIGINT)`;
const low = (sql: string): string => `((${sql}) & ${word(0xffffffff)})`;
const times = (sql: string, factor: number): string => low(`${sql} * ${word(factor)}`);
const rotate = (sql: string, bits: number): string => low(`(${sql} * ${word(2 ** 32 + 1)}) >> ${word(32 - bits)}`);
const scramble = (block: string): string => times(rotate(times(block, 0xcc9e2d51), 15), 0x1b873593);
const absorb = (hash: string, block: string): string =>
  low(`${rotate(`xor(${hash}, ${scramble(block)})`, 13)} * ${word(5)} + ${word(0xe6546b64)}`);
const fold = (sql: string, bits: number): string => bind('_mr_h', sql, `xor(_mr_h, _mr_h >> ${word(bits)})`);
const finish = (hash: string, length: string): string =>
  fold(times(fold(times(fold(`xor(${hash}, CAST(${length} AS UBIGINT))`, 16), 0x85ebca6b), 13), 0xc2b2ae35), 16);

function hashOfLong(sql: string): string {
  const half = (shift: number): string => `CAST((CAST(${sql} AS BIGINT) >> ${shift}) & 4294967295 AS UBIGINT)`;
  return finish(absorb(absorb(word(0), half(0)), half(32)), '8');
}

function hashOfHex(sql: string): string {
  // Little-endian. A short block is as if filled with zeros, which also makes an empty tail change nothing.
  const block = (digits: string): string =>
    String.raw`CAST('0x' || regexp_replace(rpad(${digits}, 8, '0'), '(..)(..)(..)(..)', '\4\3\2\1') AS UBIGINT)`;
  const blocks = `list_transform(regexp_extract_all(_mr_hex, '.{8}'), lambda _mr_digits: ${block('_mr_digits')})`;
  const body = `list_reduce(${blocks}, lambda _mr_sum, _mr_block: ${absorb('_mr_sum', '_mr_block')}, ${word(0)})`;
  return bind(
    '_mr_hex',
    sql,
    finish(`xor(${body}, ${scramble(block('right(_mr_hex, strlen(_mr_hex) % 8)'))})`, 'strlen(_mr_hex) // 2'),
  );
}

const unscaled = (sql: string): string => `CAST(replace(CAST(${sql} AS VARCHAR), '.', '') AS HUGEINT)`;

/** The fewest bytes of two's complement that hold the digits. */
function hexOfDecimal(sql: string): string {
  const size = 'strlen(bin(CASE WHEN _mr_n < 0 THEN ~_mr_n ELSE _mr_n END)) // 8 + 1';
  return bind('_mr_n', unscaled(sql), `right(lpad(hex(_mr_n), 32, '0'), 2 * (${size}))`);
}

/** The spec's 32-bit Murmur3 of a value, unsigned. */
export function hashSql(type: string, sql: string): string {
  const form = getStorageKind(type);
  if (form === 'int' || form === 'long') return hashOfLong(rawValueSql(type, sql));
  return hashOfHex(
    form === 'decimal' ? hexOfDecimal(sql) : form === 'string' ? `hex(encode(${sql}))` : rawValueSql(type, sql),
  );
}

function truncated(type: string, sql: string, width: number): string {
  const down = (number: string): string => `${number} - (${number} % ${width} + ${width}) % ${width}`;
  const scale = parseDecimalType(type)?.scale;
  if (scale !== undefined)
    return `CAST(CAST(${down(unscaled(sql))} AS VARCHAR) || 'e-${scale}' AS DECIMAL(38, ${scale}))`;
  if (type === 'string') return `left(${sql}, ${width})`;
  return getStorageKind(type) === 'bytes' ? `left(hex(${sql}), ${2 * width})` : down(sql);
}

/** The type of a transform's result. */
export function resultType(transform: string, sourceType: string): string {
  if (transform === 'day') return 'date';
  return /^(year|month|hour|bucket)/.test(transform) ? 'int' : sourceType;
}

/** SQL whose text `parseValue` reads as the result. Absent for a transform that the spec does not have. */
export function transformSql(transform: string, type: string, sql: string): string | undefined {
  const [, name = transform, count] = /^(\w+)\[(\d+)\]$/.exec(transform) ?? [];
  // Dividing rounds toward zero, and the hours before 1970 must round down.
  const whole = (micros: number): string =>
    `(epoch_us(${sql}) // ${micros} - CAST(epoch_us(${sql}) % ${micros} < 0 AS INTEGER))`;
  const moment = type === 'timestamptz' ? `make_timestamp(epoch_us(${sql}))` : sql;
  switch (name) {
    case 'identity':
      return rawValueSql(type, sql);
    case 'year':
      return `year(${moment}) - 1970`;
    case 'month':
      return `(year(${moment}) - 1970) * 12 + month(${moment}) - 1`;
    case 'day':
      return type === 'date' ? rawValueSql(type, sql) : whole(86_400_000_000);
    case 'hour':
      return whole(3_600_000_000);
    case 'bucket':
      return `CASE WHEN ${sql} IS NOT NULL THEN (${hashSql(type, sql)} & ${word(0x7fffffff)}) % ${word(Number(count))} END`;
    case 'truncate':
      return truncated(type, sql, Number(count));
    case 'void':
      return 'NULL';
    default:
      return undefined;
  }
}
