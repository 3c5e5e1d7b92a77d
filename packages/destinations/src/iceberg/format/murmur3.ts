// The 32-bit Murmur3 hash, which Iceberg's bucket transform uses, as DuckDB SQL. Every function here takes and returns
// SQL. Words of 32 bits are held in UBIGINT, in which their products fit.

/** Gives `value` a name inside `body`, so that it is written and worked out only once. */
export const bindSql = (name: string, value: string, body: string): string =>
  `list_transform([${value}], lambda ${name}: ${body})[1]`;

export const wordSql = (value: number): string => `CAST(${value} AS UBIGINT)`;

const low32 = (sql: string): string => `((${sql}) & ${wordSql(0xffffffff)})`;
const multiply = (word: string, factor: number): string => low32(`${word} * ${wordSql(factor)}`);

/** Multiplying by 2^32 + 1 puts two copies of the word side by side, so one shift rotates it. */
const rotateLeft = (word: string, bits: number): string =>
  low32(`(${word} * ${wordSql(2 ** 32 + 1)}) >> ${wordSql(32 - bits)}`);

const xorShift = (word: string, bits: number): string =>
  bindSql('_mr_h', word, `xor(_mr_h, _mr_h >> ${wordSql(bits)})`);

function scramble(block: string): string {
  const rotated = rotateLeft(multiply(block, 0xcc9e2d51), 15);
  return multiply(rotated, 0x1b873593);
}

function mixBlock(hash: string, block: string): string {
  const rotated = rotateLeft(`xor(${hash}, ${scramble(block)})`, 13);
  return low32(`${rotated} * ${wordSql(5)} + ${wordSql(0xe6546b64)}`);
}

function finalize(hash: string, byteLength: string): string {
  const withLength = `xor(${hash}, CAST(${byteLength} AS UBIGINT))`;
  const firstRound = multiply(xorShift(withLength, 16), 0x85ebca6b);
  const secondRound = multiply(xorShift(firstRound, 13), 0xc2b2ae35);
  return xorShift(secondRound, 16);
}

/** Hashes an integer as eight little-endian bytes. */
export function hashLongSql(integer: string): string {
  const half = (shift: number): string => `CAST((CAST(${integer} AS BIGINT) >> ${shift}) & 4294967295 AS UBIGINT)`;
  const afterLowHalf = mixBlock(wordSql(0), half(0));
  return finalize(mixBlock(afterLowHalf, half(32)), '8');
}

/** Reads up to eight hex digits as a little-endian word. Missing bytes are zero, so an empty tail changes nothing. */
function parseBlock(digits: string): string {
  const reversed = String.raw`regexp_replace(rpad(${digits}, 8, '0'), '(..)(..)(..)(..)', '\4\3\2\1')`;
  return `CAST('0x' || ${reversed} AS UBIGINT)`;
}

/** Hashes the bytes that a text of hex digits stands for. */
export function hashHexSql(hex: string): string {
  const blocks = `list_transform(regexp_extract_all(_mr_hex, '.{8}'), lambda _mr_digits: ${parseBlock('_mr_digits')})`;
  const body = `list_reduce(${blocks}, lambda _mr_sum, _mr_block: ${mixBlock('_mr_sum', '_mr_block')}, ${wordSql(0)})`;
  const tail = scramble(parseBlock('right(_mr_hex, strlen(_mr_hex) % 8)'));
  return bindSql('_mr_hex', hex, finalize(`xor(${body}, ${tail})`, 'strlen(_mr_hex) // 2'));
}
