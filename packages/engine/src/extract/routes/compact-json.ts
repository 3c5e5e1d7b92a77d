// Spells valid JSON as the row path would, without parsing it. For most JSON that only means dropping the spaces.
const code = (character: string): number => character.charCodeAt(0);
const [QUOTE, BACKSLASH, SLASH, SPACE, COLON] = [code('"'), code('\\'), code('/'), code(' '), code(':')];
const [MINUS, POINT, ZERO, NINE] = [code('-'), code('.'), code('0'), code('9')];
const [OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = [code('['), code(']'), code('{'), code('}')];
const [LOWER_U, LOWER_E, UPPER_E] = [code('u'), code('e'), code('E')];
/** A double prints this many digits back as they were. */
const EXACT_DIGITS = 15;
/** JavaScript gives an exponent to a fraction that starts with this many zeros. */
const EXPONENT_ZEROS = 6;

const isDigit = (byte: number): boolean => byte >= ZERO && byte <= NINE;

/** Gives the end of the number at `start`, or -1 if JavaScript might print it otherwise. */
function findNumberEnd(bytes: Uint8Array, start: number, end: number): number {
  const first = bytes[start] === MINUS ? start + 1 : start;
  let at = first;
  let point = -1;
  for (; at < end && (isDigit(bytes[at]!) || bytes[at] === POINT); at++) if (bytes[at] === POINT) point = at;
  if (at - first > EXACT_DIGITS || (at < end && (bytes[at] === LOWER_E || bytes[at] === UPPER_E))) return -1;
  if (point < 0) return first > start && bytes[first] === ZERO ? -1 : at;
  let zeros = 0;
  while (bytes[first] === ZERO && point + zeros + 1 < at && bytes[point + zeros + 1] === ZERO) zeros++;
  return bytes[at - 1] === ZERO || zeros >= EXPONENT_ZEROS ? -1 : at;
}

/**
 * Writes the JSON from `start` to `end` into `target`, and gives its length there. Gives -1 for JSON that the row path
 * might spell otherwise, or refuse. A key that an object repeats is kept, where parsing keeps only the last.
 */
export function compactJson(
  bytes: Uint8Array,
  start: number,
  end: number,
  target: Uint8Array,
  maxDepth: number,
): number {
  let length = 0;
  let depth = 0;
  let startsWithDigit = false;
  for (let at = start; at < end;) {
    const byte = bytes[at]!;
    if (byte === QUOTE) {
      startsWithDigit = isDigit(bytes[at + 1]!);
      do {
        if (bytes[at] === BACKSLASH) {
          if (bytes[at + 1] === LOWER_U || bytes[at + 1] === SLASH) return -1;
          target[length++] = bytes[at++]!;
        }
        target[length++] = bytes[at++]!;
      } while (at < end && bytes[at] !== QUOTE);
      target[length++] = bytes[at++]!;
    } else if (byte === MINUS || isDigit(byte)) {
      const numberEnd = findNumberEnd(bytes, at, end);
      if (numberEnd < 0) return -1;
      while (at < numberEnd) target[length++] = bytes[at++]!;
    } else {
      // JavaScript moves a key that is a number to the front.
      if (byte === COLON && startsWithDigit) return -1;
      if ((byte === OPEN_LIST || byte === OPEN_OBJECT) && ++depth >= maxDepth) return -1;
      if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) depth--;
      if (byte > SPACE) target[length++] = byte;
      at++;
    }
  }
  return length;
}
