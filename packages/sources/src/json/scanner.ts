/** Hears of the keys and values near the top of a document. Offsets are into the chunk being scanned. */
export interface Listener {
  /** `depth` counts the objects and arrays around it. */
  start(depth: number, isKey: boolean, offset: number): void;
  /** `offset` is just past its last byte. */
  end(depth: number, offset: number): void;
}

/** Why a scan stopped. `byte` is what it met, unless that was the end of the file. */
export class ScanFailure extends Error {
  constructor(
    readonly kind: 'syntax' | 'trailing' | 'depth',
    readonly expected: string,
    readonly byte?: number,
    /** A key or a value was due. */
    readonly isAtValue: boolean = false,
  ) {
    super(`Expected ${expected}`);
  }
}

// Between tokens.
const VALUE = 0;
const FIRST_ITEM = 1;
const KEY = 2;
const FIRST_KEY = 3;
const COLON = 4;
const AFTER_VALUE = 5;
// Inside a token.
const STRING = 6;
const ESCAPE = 7;
const HEX = 8;
const WORD = 9;
const SIGN = 10;
const POINT = 11;
const EXPONENT = 12;
const EXPONENT_SIGN = 13;
// Inside a number that could end here.
const ZERO = 14;
const WHOLE_DIGITS = 15;
const FRACTION_DIGITS = 16;
const EXPONENT_DIGITS = 17;

const EXPECTED = [
  'a value',
  'a value or "]"',
  'a key in double quotes',
  'a key in double quotes or "}"',
  '":"',
  '"," or a closing bracket',
  'the closing quote of a string',
  'an escape such as \\n or \\\\',
  'four hexadecimal digits',
  'true, false or null',
];

const code = (character: string): number => character.charCodeAt(0);
const [QUOTE, BACKSLASH, COMMA, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = [34, 92, 44, 123, 125, 91, 93];
const WORDS = new Map(['true', 'false', 'null'].map((word) => [code(word), word]));

/** The state after one more byte of a number, or -1 if the byte is no part of it. */
function afterInNumber(state: number, byte: number): number {
  if (byte >= 48 && byte <= 57) {
    if (state === SIGN) return byte === 48 ? ZERO : WHOLE_DIGITS;
    if (state === POINT) return FRACTION_DIGITS;
    return state === EXPONENT || state === EXPONENT_SIGN ? EXPONENT_DIGITS : state === ZERO ? -1 : state;
  }
  if (byte === 46) return state === ZERO || state === WHOLE_DIGITS ? POINT : -1;
  if (byte === 69 || byte === 101) return state >= ZERO && state < EXPONENT_DIGITS ? EXPONENT : -1;
  return (byte === 43 || byte === 45) && state === EXPONENT ? EXPONENT_SIGN : -1;
}

/**
 * Checks a JSON document against the whole grammar, a chunk at a time, and tells where its outer values lie.
 * It builds no values, so that the elements of an array can go on to DuckDB as bytes.
 */
export class JsonScanner {
  /** The line that the scan has reached. */
  line = 1;
  private state = VALUE;
  /** The byte that closes each open object or array. */
  private readonly closers: number[] = [];
  private isKey = false;
  private word = '';
  /** Bytes still to come of a word or a `\u` escape. */
  private left = 0;

  constructor(
    private readonly listener: Listener,
    private readonly heardDepth: number,
    private readonly maxDepth: number,
  ) {}

  scan(bytes: Uint8Array): void {
    let { state } = this;
    for (let at = 0; at < bytes.length; at++) {
      let byte = bytes[at]!;
      if (state === STRING) {
        while (byte !== QUOTE && byte !== BACKSLASH && byte >= 32 && at + 1 < bytes.length) byte = bytes[++at]!;
        if (byte === QUOTE) state = this.ended(at + 1);
        else if (byte === BACKSLASH) state = ESCAPE;
        else if (byte < 32) this.fail(state, byte);
      } else if (state < STRING) {
        if (byte === 10) this.line++;
        else if (byte !== 32 && byte !== 13 && byte !== 9) state = this.afterMark(state, byte, at);
      } else if (state < SIGN) {
        state = this.afterLetter(state, byte, at);
      } else {
        const next = afterInNumber(state, byte);
        if (next < 0 && state < ZERO) this.fail(state, byte);
        // The byte that ends a number belongs to what follows, and is scanned again.
        state = next < 0 ? this.ended(at--) : next;
      }
    }
    this.state = state;
  }

  /** Fails unless the document is complete. */
  finish(): void {
    if (this.closers.length > 0 || (this.state !== AFTER_VALUE && this.state < ZERO)) this.fail(this.state);
  }

  private fail(state: number, byte?: number): never {
    throw new ScanFailure('syntax', EXPECTED[state] ?? 'a digit', byte, state <= FIRST_KEY || state === SIGN);
  }

  private started(isKey: boolean, at: number): void {
    this.isKey = isKey;
    if (this.closers.length <= this.heardDepth) this.listener.start(this.closers.length, isKey, at);
  }

  private ended(at: number): number {
    if (this.closers.length <= this.heardDepth) this.listener.end(this.closers.length, at);
    return this.isKey ? COLON : AFTER_VALUE;
  }

  private afterMark(state: number, byte: number, at: number): number {
    const { closers } = this;
    if (state === VALUE || (state === FIRST_ITEM && byte !== CLOSE_ARRAY)) return this.afterValueStart(state, byte, at);
    if (state === COLON) return byte === 58 ? VALUE : this.fail(state, byte);
    if (byte === QUOTE && state !== AFTER_VALUE) {
      this.started(true, at);
      return STRING;
    }
    if (closers.length === 0) throw new ScanFailure('trailing', 'the end of the file', byte);
    const closer = closers[closers.length - 1];
    if (byte === COMMA && state === AFTER_VALUE) return closer === CLOSE_OBJECT ? KEY : VALUE;
    if (byte !== closer || state === KEY) this.fail(state, byte);
    closers.pop();
    this.isKey = false;
    return this.ended(at + 1);
  }

  private afterValueStart(state: number, byte: number, at: number): number {
    let next: number;
    if (byte === QUOTE) next = STRING;
    else if (byte === OPEN_OBJECT) next = FIRST_KEY;
    else if (byte === OPEN_ARRAY) next = FIRST_ITEM;
    else if (byte === 45) next = SIGN;
    else if (byte >= 48 && byte <= 57) next = afterInNumber(SIGN, byte);
    else {
      this.word = WORDS.get(byte) ?? this.fail(state, byte);
      this.left = this.word.length - 1;
      next = WORD;
    }
    this.started(false, at);
    const isOpening = byte === OPEN_OBJECT || byte === OPEN_ARRAY;
    if (isOpening && this.closers.push(byte === OPEN_OBJECT ? CLOSE_OBJECT : CLOSE_ARRAY) > this.maxDepth)
      throw new ScanFailure('depth', 'less nesting', byte);
    return next;
  }

  private afterLetter(state: number, byte: number, at: number): number {
    const letter = String.fromCharCode(byte);
    if (state === WORD) {
      if (letter !== this.word[this.word.length - this.left]) this.fail(state, byte);
      return --this.left > 0 ? WORD : this.ended(at + 1);
    }
    if (!(state === HEX ? '0123456789abcdefABCDEF' : '"\\/bfnrtu').includes(letter)) this.fail(state, byte);
    this.left = state === HEX ? this.left - 1 : letter === 'u' ? 4 : 0;
    return this.left > 0 ? HEX : STRING;
  }
}
