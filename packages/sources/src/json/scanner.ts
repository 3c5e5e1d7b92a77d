/** Is told of the keys and values near the top of a document. Offsets are into the chunk being scanned. */
export interface ScanListener {
  /** `depth` counts the objects and arrays around the key or value. */
  start(depth: number, isKey: boolean, offset: number): void;
  /** `offset` is just past the last byte of the key or value. */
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

// The scanner's states. Their order matters, since ranges of them are tested with `<`.
// Between tokens, each is named for what must come next.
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

/** What each state expects, for an error message. The states from `SIGN` on expect a digit. */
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

const TAB = 9;
const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;
const SPACE = 32;
const QUOTE = 34;
const PLUS = 43;
const COMMA = 44;
const MINUS = 45;
const DOT = 46;
const DIGIT_0 = 48;
const DIGIT_9 = 57;
const COLON_MARK = 58;
const UPPER_E = 69;
const OPEN_ARRAY = 91;
const BACKSLASH = 92;
const CLOSE_ARRAY = 93;
const LOWER_E = 101;
const OPEN_OBJECT = 123;
const CLOSE_OBJECT = 125;

/** JSON's literals, by their first byte. */
const WORDS = new Map(['true', 'false', 'null'].map((word) => [word.charCodeAt(0), word]));
const HEX_DIGITS = '0123456789abcdefABCDEF';
const ESCAPE_LETTERS = '"\\/bfnrtu';

/** Gives the state after one more byte of a number, or -1 if the byte is no part of it. */
function afterNumberByte(state: number, byte: number): number {
  if (byte >= DIGIT_0 && byte <= DIGIT_9) {
    if (state === SIGN) return byte === DIGIT_0 ? ZERO : WHOLE_DIGITS;
    if (state === POINT) return FRACTION_DIGITS;
    if (state === EXPONENT || state === EXPONENT_SIGN) return EXPONENT_DIGITS;
    return state === ZERO ? -1 : state;
  }
  if (byte === DOT) return state === ZERO || state === WHOLE_DIGITS ? POINT : -1;
  if (byte === UPPER_E || byte === LOWER_E) return state >= ZERO && state < EXPONENT_DIGITS ? EXPONENT : -1;
  return (byte === PLUS || byte === MINUS) && state === EXPONENT ? EXPONENT_SIGN : -1;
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
  private remaining = 0;

  constructor(
    private readonly listener: ScanListener,
    private readonly maxReportedDepth: number,
    private readonly maxDepth: number,
  ) {}

  scan(bytes: Uint8Array): void {
    let { state } = this;
    for (let at = 0; at < bytes.length; at++) {
      let byte = bytes[at]!;
      if (state === STRING) {
        while (byte !== QUOTE && byte !== BACKSLASH && byte >= SPACE && at + 1 < bytes.length) byte = bytes[++at]!;
        if (byte === QUOTE) state = this.endToken(at + 1);
        else if (byte === BACKSLASH) state = ESCAPE;
        else if (byte < SPACE) this.fail(state, byte);
      } else if (state < STRING) {
        if (byte === LINE_FEED) this.line++;
        else if (byte !== SPACE && byte !== CARRIAGE_RETURN && byte !== TAB)
          state = this.afterStructuralByte(state, byte, at);
      } else if (state < SIGN) {
        state = this.afterLetter(state, byte, at);
      } else {
        const next = afterNumberByte(state, byte);
        if (next < 0 && state < ZERO) this.fail(state, byte);
        // The byte that ends a number belongs to what follows, and is scanned again.
        state = next < 0 ? this.endToken(at--) : next;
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

  private startToken(isKey: boolean, at: number): void {
    this.isKey = isKey;
    if (this.closers.length <= this.maxReportedDepth) this.listener.start(this.closers.length, isKey, at);
  }

  private endToken(at: number): number {
    if (this.closers.length <= this.maxReportedDepth) this.listener.end(this.closers.length, at);
    return this.isKey ? COLON : AFTER_VALUE;
  }

  /** Takes a byte between tokens that is not white space. Like the other `after` methods, it gives the next state. */
  private afterStructuralByte(state: number, byte: number, at: number): number {
    const { closers } = this;
    if (state === VALUE || (state === FIRST_ITEM && byte !== CLOSE_ARRAY)) return this.afterValueStart(state, byte, at);
    if (state === COLON) return byte === COLON_MARK ? VALUE : this.fail(state, byte);
    if (byte === QUOTE && state !== AFTER_VALUE) {
      this.startToken(true, at);
      return STRING;
    }
    if (closers.length === 0) throw new ScanFailure('trailing', 'the end of the file', byte);
    const closer = closers[closers.length - 1];
    if (byte === COMMA && state === AFTER_VALUE) return closer === CLOSE_OBJECT ? KEY : VALUE;
    if (byte !== closer || state === KEY) this.fail(state, byte);
    closers.pop();
    this.isKey = false;
    return this.endToken(at + 1);
  }

  private afterValueStart(state: number, byte: number, at: number): number {
    let next: number;
    if (byte === QUOTE) next = STRING;
    else if (byte === OPEN_OBJECT) next = FIRST_KEY;
    else if (byte === OPEN_ARRAY) next = FIRST_ITEM;
    else if (byte === MINUS) next = SIGN;
    else if (byte >= DIGIT_0 && byte <= DIGIT_9) next = afterNumberByte(SIGN, byte);
    else {
      this.word = WORDS.get(byte) ?? this.fail(state, byte);
      this.remaining = this.word.length - 1;
      next = WORD;
    }
    this.startToken(false, at);
    if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
      this.closers.push(byte === OPEN_OBJECT ? CLOSE_OBJECT : CLOSE_ARRAY);
      if (this.closers.length > this.maxDepth) throw new ScanFailure('depth', 'less nesting', byte);
    }
    return next;
  }

  /** Takes a byte of a literal or of an escape. */
  private afterLetter(state: number, byte: number, at: number): number {
    const letter = String.fromCharCode(byte);
    if (state === WORD) {
      if (letter !== this.word[this.word.length - this.remaining]) this.fail(state, byte);
      this.remaining--;
      return this.remaining > 0 ? WORD : this.endToken(at + 1);
    }
    const allowed = state === HEX ? HEX_DIGITS : ESCAPE_LETTERS;
    if (!allowed.includes(letter)) this.fail(state, byte);
    if (state === HEX) this.remaining--;
    else this.remaining = letter === 'u' ? 4 : 0;
    return this.remaining > 0 ? HEX : STRING;
  }
}
