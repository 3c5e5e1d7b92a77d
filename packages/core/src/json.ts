import { randomUUID } from 'node:crypto';

/** A number from JSON text whose digits a double may not hold. The column that it meets decides what it becomes. */
export class LongFraction {
  constructor(readonly text: string) {}

  /**
   * Whether a double holds the number. Programs print one with up to 17 digits, or with more digits of its exact
   * expansion, and reading either back loses nothing.
   */
  get fitsDouble(): boolean {
    const digits = significantDigits(this.text);
    const value = Number(this.text);
    if (!Number.isFinite(value) || (value === 0 && digits !== '')) return false;
    return (
      digits.length <= 17 || (digits.length <= 100 && significantDigits(value.toPrecision(digits.length)) === digits)
    );
  }
}

function significantDigits(number: string): string {
  const digits = number.replace(/e.*|\D/gi, '').replace(/^0+/, '');
  let end = digits.length;
  while (digits[end - 1] === '0') end--;
  return digits.slice(0, end);
}

class JsonNull {
  toJSON(): null {
    return null;
  }
}

/** In a column whose stated type is `json`, it loads as JSON's own `null`, where a plain null loads as SQL's. */
export const JSON_NULL: object = new JsonNull();

/** JSON that is parsed only if something must look inside it. */
export class RawJson {
  constructor(readonly text: string) {}

  toJSON(): unknown {
    return parseJson(this.text, keepFraction);
  }
}

const ESCAPED_BACKSLASH_OR_PAIR = /\\\\|\\ud[89ab]..\\ud[c-f]../gi;

/** Whether JSON has an escape for half of a surrogate pair. A database may take that, but destinations refuse it. */
export const escapesLoneSurrogate = (json: string): boolean =>
  json.includes('\\u') && /\\ud[89a-f]/i.test(json.replace(ESCAPED_BACKSLASH_OR_PAIR, ' '));

/** Gives a value that loads into a `json` column as this very text, which must be valid JSON. */
export function rawJson(text: string): unknown {
  if (text.trim() === 'null') return JSON_NULL;
  // As a parsed value, it makes a bad row.
  return escapesLoneSurrogate(text) ? parseJson(text, keepFraction) : new RawJson(text);
}

/** An `onLongFraction` for `parseJson` that keeps the digits, for values that go straight to the engine. */
export const keepFraction = (fraction: LongFraction): LongFraction => fraction;

const MAY_LOSE_DIGITS = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
// A string is matched in two steps so that the pattern never backtracks through a long one.
const QUOTE_OR_NUMBER = /"|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const NUMBER_MARK = randomUUID();

function endOfString(text: string, from: number): number {
  for (let at = text.indexOf('"', from); at >= 0; at = text.indexOf('"', at + 1)) {
    let slashes = 0;
    while (text[at - 1 - slashes] === '\\') slashes++;
    if (slashes % 2 === 0) return at + 1;
  }
  return text.length;
}

function losesDigits(token: string): boolean {
  if (!MAY_LOSE_DIGITS.test(token)) return false;
  return /^-?\d+$/.test(token) ? !Number.isSafeInteger(Number(token)) : String(Number(token)) !== token;
}

/** Rewrites each number that `JSON.parse` would round as a string that starts with `NUMBER_MARK`. */
function markLongNumbers(text: string): string {
  let marked = '';
  let copied = 0;
  QUOTE_OR_NUMBER.lastIndex = 0;
  for (let match = QUOTE_OR_NUMBER.exec(text); match; match = QUOTE_OR_NUMBER.exec(text)) {
    const [token] = match;
    if (token === '"') QUOTE_OR_NUMBER.lastIndex = endOfString(text, match.index + 1);
    else if (losesDigits(token)) {
      marked += `${text.slice(copied, match.index)}"${NUMBER_MARK}${token}"`;
      copied = match.index + token.length;
    }
  }
  return copied === 0 ? text : marked + text.slice(copied);
}

/** `JSON.parse` that keeps whole numbers exact, as `bigint` past 2^53, and hands long fractions to `onLongFraction`. */
export function parseJson(
  text: string,
  onLongFraction: (fraction: LongFraction) => unknown = (fraction) => Number(fraction.text),
): unknown {
  // The text is parsed unchanged first, so that a syntax error quotes the user's own text.
  const plain: unknown = JSON.parse(text);
  const marked = MAY_LOSE_DIGITS.test(text) ? markLongNumbers(text) : text;
  if (marked === text) return plain;
  return JSON.parse(marked, (_key, value: unknown) => {
    if (typeof value !== 'string' || !value.startsWith(NUMBER_MARK)) return value;
    const token = value.slice(NUMBER_MARK.length);
    const whole = /^(-?\d+)(?:\.0+)?$/.exec(token)?.[1];
    return whole === undefined ? onLongFraction(new LongFraction(token)) : toInteger(BigInt(whole));
  });
}

/** Converts an integer to what user code sees: a number if that is safe, and otherwise a `bigint`. */
export function toInteger(value: bigint): number | bigint {
  return value >= -MAX_SAFE && value <= MAX_SAFE ? Number(value) : value;
}

const MAX_SAFE = BigInt(Number.MAX_SAFE_INTEGER);
