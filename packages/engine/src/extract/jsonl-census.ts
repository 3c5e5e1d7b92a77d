/** One pass over a block of JSONL that tells what DuckDB, which reads only the keys that it is given, must find. */
export interface Census {
  /** Where each row starts. */
  readonly rowStarts: number[];
  /** For the rows from `skip` on: the scalars that are not null, plus the items of lists. */
  readonly values: number;
  /** The most characters in a number with a fraction or an exponent. */
  readonly longestFraction: number;
}

const [TAB, LINE_FEED, RETURN, SPACE, QUOTE, PLUS, COMMA, MINUS, POINT, COLON, BACKSLASH] = Buffer.from('\t\n\r "+,-.:\\');
const [OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT, SMALL_E, F, N, T, U] = Buffer.from('[]{}efntu');

const isDigit = (byte: number | undefined): boolean => byte! >= 48 && byte! <= 57;

/** Whether DuckDB reads a number token as the row path does. It has no `-0`, and rounds long fractions without a word. */
function isOrdinaryNumber(token: string): boolean {
  return /^-?\d+$/.test(token) ? token !== '-0' : !/^-?\d{16}|e[+-]?\d{3}/i.test(token) && token.replace(/e.*|\D/gi, '').replace(/^0+/, '').length <= 17;
}

/**
 * Gives `undefined` for a block with a row that is not an object, or with what DuckDB's parser takes and JSON does
 * not: NaN, Infinity and trailing commas. All other syntax is left to that parser.
 */
export function takeCensus(bytes: Buffer, skip: number): Census | undefined {
  const rowStarts: number[] = [];
  const isList: boolean[] = [];
  let values = 0;
  let longestFraction = 0;
  let previous: number | undefined;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === SPACE || byte === TAB || byte === RETURN) continue;
    if (byte === LINE_FEED) {
      if (isList.length > 0) return undefined;
      previous = undefined;
      continue;
    }
    if (isList.length === 0) {
      if (byte !== OPEN_OBJECT || previous !== undefined) return undefined;
      if (rowStarts.push(at) === skip + 1) values = 0;
    } else if (byte !== CLOSE_LIST && (previous === OPEN_LIST || (previous === COMMA && isList[isList.length - 1]))) {
      values++;
    }
    if (byte === QUOTE) {
      for (at++; at < bytes.length && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
      values++;
    } else if (byte === COLON) {
      // The string before it was a key.
      values--;
    } else if (byte === OPEN_OBJECT || byte === OPEN_LIST) {
      isList.push(byte === OPEN_LIST);
    } else if (byte === CLOSE_OBJECT || byte === CLOSE_LIST) {
      if (previous === COMMA) return undefined;
      isList.pop();
    } else if (isDigit(byte) || (byte === MINUS && isDigit(bytes[at + 1]))) {
      const start = at;
      let [isWhole, hasExponent] = [true, false];
      for (let next = bytes[at + 1]; isDigit(next) || next === POINT || next === MINUS || next === PLUS || (next! | 32) === SMALL_E; next = bytes[++at + 1]) {
        isWhole &&= isDigit(next);
        hasExponent ||= (next! | 32) === SMALL_E;
      }
      const length = at + 1 - start;
      if ((length > 15 || hasExponent || (byte === MINUS && length === 2)) && !isOrdinaryNumber(bytes.toString('latin1', start, at + 1))) return undefined;
      if (!isWhole) longestFraction = Math.max(longestFraction, length);
      values++;
    } else if (byte === T || byte === F) {
      at += byte === T ? 3 : 4;
      values++;
    } else if (byte === N && bytes[at + 1] === U) {
      at += 3;
    } else if (byte !== COMMA) {
      return undefined;
    }
    previous = byte;
  }
  return isList.length === 0 && rowStarts.length > skip ? { rowStarts, values, longestFraction } : undefined;
}
