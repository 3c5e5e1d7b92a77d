// DuckDB reads only the JSON keys that it is told of, and would drop any others without a word. So one pass over a
// block's bytes counts its values, and the block is accepted only if DuckDB's tables hold that many.

export interface JsonlStats {
  /** Where each row starts. */
  readonly rowStarts: number[];
  /** The number of scalars that are not null, plus that of list items, in the rows from `skip` on. */
  readonly values: number;
  /** The most characters in a number with a fraction or an exponent. */
  readonly longestFraction: number;
}

/** The bundler writes an enum's values in place, where a constant would be a variable to look up for each byte. */
const enum Byte {
  TAB = 9,
  LINE_FEED = 10,
  RETURN = 13,
  SPACE = 32,
  QUOTE = 34,
  PLUS = 43,
  COMMA = 44,
  MINUS = 45,
  POINT = 46,
  COLON = 58,
  CAPITAL_E = 69,
  OPEN_LIST = 91,
  BACKSLASH = 92,
  CLOSE_LIST = 93,
  SMALL_E = 101,
  F = 102,
  N = 110,
  T = 116,
  U = 117,
  OPEN_OBJECT = 123,
  CLOSE_OBJECT = 125,
}

const isDigit = (byte: number | undefined): boolean => byte !== undefined && byte >= 48 && byte <= 57;

const isExponentMark = (byte: number | undefined): boolean => byte === Byte.SMALL_E || byte === Byte.CAPITAL_E;

/** Whether DuckDB reads a number as the row path does. It has no `-0`, and rounds long fractions without a word. */
function isOrdinaryNumber(token: string): boolean {
  if (/^-?\d+$/.test(token)) return token !== '-0';
  const isHugeOrTiny = /^-?\d{16}|e[+-]?\d{3}/i.test(token);
  const significantDigits = token.replace(/e.*|\D/gi, '').replace(/^0+/, '');
  return !isHugeOrTiny && significantDigits.length <= 17;
}

/**
 * Gives `undefined` for a block with a row that is not an object, or with what DuckDB's parser takes and JSON does
 * not: NaN, Infinity and trailing commas. All other syntax is left to that parser.
 */
export function collectJsonlStats(bytes: Buffer, skip: number): JsonlStats | undefined {
  const rowStarts: number[] = [];
  // For each object or list that is open, whether it is a list.
  const isList: boolean[] = [];
  let values = 0;
  let longestFraction = 0;
  let previous: number = Byte.LINE_FEED;
  const { length: end } = bytes;
  for (let at = 0; at < end; at++) {
    const byte = bytes[at]!;
    if (byte === Byte.SPACE || byte === Byte.TAB || byte === Byte.RETURN) continue;
    if (byte === Byte.LINE_FEED) {
      if (isList.length > 0) return undefined;
      previous = byte;
      continue;
    }
    if (isList.length === 0) {
      if (byte !== Byte.OPEN_OBJECT || previous !== Byte.LINE_FEED) return undefined;
      if (rowStarts.length === skip) values = 0;
      rowStarts.push(at);
    } else if (
      byte !== Byte.CLOSE_LIST &&
      (previous === Byte.OPEN_LIST || (previous === Byte.COMMA && isList[isList.length - 1]))
    ) {
      // An item of a list starts here.
      values++;
    }
    if (byte === Byte.QUOTE) {
      for (at++; at < end && bytes[at] !== Byte.QUOTE; at++) if (bytes[at] === Byte.BACKSLASH) at++;
      values++;
    } else if (byte === Byte.COLON) {
      // The string before it was a key.
      values--;
    } else if (byte === Byte.OPEN_OBJECT || byte === Byte.OPEN_LIST) {
      isList.push(byte === Byte.OPEN_LIST);
    } else if (byte === Byte.CLOSE_OBJECT || byte === Byte.CLOSE_LIST) {
      if (previous === Byte.COMMA) return undefined;
      isList.pop();
    } else if (isDigit(byte) || (byte === Byte.MINUS && isDigit(bytes[at + 1]))) {
      const start = at;
      let isWhole = true;
      let hasExponent = false;
      for (
        let next = bytes[at + 1];
        isDigit(next) || next === Byte.POINT || next === Byte.MINUS || next === Byte.PLUS || isExponentMark(next);
        next = bytes[++at + 1]
      ) {
        isWhole &&= isDigit(next);
        hasExponent ||= isExponentMark(next);
      }
      const length = at + 1 - start;
      if (
        (length > 15 || hasExponent || (byte === Byte.MINUS && length === 2)) &&
        !isOrdinaryNumber(bytes.toString('latin1', start, at + 1))
      )
        return undefined;
      if (!isWhole) longestFraction = Math.max(longestFraction, length);
      values++;
    } else if (byte === Byte.T || byte === Byte.F) {
      // Skips the rest of `true` or `false`.
      at += byte === Byte.T ? 3 : 4;
      values++;
    } else if (byte === Byte.N && bytes[at + 1] === Byte.U) {
      at += 3;
    } else if (byte !== Byte.COMMA) {
      return undefined;
    }
    previous = byte;
  }
  return isList.length === 0 && rowStarts.length > skip ? { rowStarts, values, longestFraction } : undefined;
}
