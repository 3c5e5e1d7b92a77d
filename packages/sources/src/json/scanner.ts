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

/** The order of the states matters, since ranges of them are tested with `<`. */
const enum ScanState {
  // Between tokens, each is named for what must come next.
  Value,
  FirstItem,
  Key,
  FirstKey,
  Colon,
  AfterValue,
  // Inside a token.
  String,
  Escape,
  Hex,
  Word,
  Sign,
  Point,
  Exponent,
  ExponentSign,
  // Inside a number that could end here.
  Zero,
  WholeDigits,
  FractionDigits,
  ExponentDigits,
  /** Not a state: a byte was no part of the number. */
  NotInNumber,
}

/** What each state expects, for an error message. The states from `ScanState.Sign` on expect a digit. */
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

/** A `const enum` compiles to plain numbers. Constants would become variables, which slow the scan down. */
const enum Ascii {
  Tab = 9,
  LineFeed = 10,
  CarriageReturn = 13,
  Space = 32,
  Quote = 34,
  Plus = 43,
  Comma = 44,
  Minus = 45,
  Dot = 46,
  Digit0 = 48,
  Digit9 = 57,
  Colon = 58,
  UpperE = 69,
  OpenArray = 91,
  Backslash = 92,
  CloseArray = 93,
  LowerE = 101,
  OpenObject = 123,
  CloseObject = 125,
}

/** JSON's literals, by their first byte. */
const WORDS = new Map(['true', 'false', 'null'].map((word) => [word.charCodeAt(0), word]));
const HEX_DIGITS = '0123456789abcdefABCDEF';
const ESCAPE_LETTERS = '"\\/bfnrtu';

/** Gives the state after one more byte of a number. */
function afterNumberByte(state: ScanState, byte: number): ScanState {
  if (byte >= Ascii.Digit0 && byte <= Ascii.Digit9) {
    if (state === ScanState.Sign) return byte === Ascii.Digit0 ? ScanState.Zero : ScanState.WholeDigits;
    if (state === ScanState.Point) return ScanState.FractionDigits;
    if (state === ScanState.Exponent || state === ScanState.ExponentSign) return ScanState.ExponentDigits;
    return state === ScanState.Zero ? ScanState.NotInNumber : state;
  }
  if (byte === Ascii.Dot)
    return state === ScanState.Zero || state === ScanState.WholeDigits ? ScanState.Point : ScanState.NotInNumber;
  if (byte === Ascii.UpperE || byte === Ascii.LowerE)
    return state >= ScanState.Zero && state < ScanState.ExponentDigits ? ScanState.Exponent : ScanState.NotInNumber;
  return (byte === Ascii.Plus || byte === Ascii.Minus) && state === ScanState.Exponent
    ? ScanState.ExponentSign
    : ScanState.NotInNumber;
}

/**
 * Checks a JSON document against the whole grammar, a chunk at a time, and tells where its outer values lie.
 * It builds no values, so that the elements of an array can go on to DuckDB as bytes.
 */
export class JsonScanner {
  /** The line that the scan has reached. */
  line = 1;
  private state: ScanState = ScanState.Value;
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
      if (state === ScanState.String) {
        while (byte !== Ascii.Quote && byte !== Ascii.Backslash && byte >= Ascii.Space && at + 1 < bytes.length)
          byte = bytes[++at]!;
        if (byte === Ascii.Quote) state = this.endToken(at + 1);
        else if (byte === Ascii.Backslash) state = ScanState.Escape;
        else if (byte < Ascii.Space) this.fail(state, byte);
      } else if (state < ScanState.String) {
        if (byte === Ascii.LineFeed) this.line++;
        else if (byte !== Ascii.Space && byte !== Ascii.CarriageReturn && byte !== Ascii.Tab)
          state = this.afterStructuralByte(state, byte, at);
      } else if (state < ScanState.Sign) {
        state = this.afterLetter(state, byte, at);
      } else {
        const next = afterNumberByte(state, byte);
        if (next === ScanState.NotInNumber && state < ScanState.Zero) this.fail(state, byte);
        // The byte that ends a number belongs to what follows, and is scanned again.
        state = next === ScanState.NotInNumber ? this.endToken(at--) : next;
      }
    }
    this.state = state;
  }

  /** Fails unless the document is complete. */
  finish(): void {
    if (this.closers.length > 0 || (this.state !== ScanState.AfterValue && this.state < ScanState.Zero))
      this.fail(this.state);
  }

  private fail(state: ScanState, byte?: number): never {
    throw new ScanFailure(
      'syntax',
      EXPECTED[state] ?? 'a digit',
      byte,
      state <= ScanState.FirstKey || state === ScanState.Sign,
    );
  }

  private startToken(isKey: boolean, at: number): void {
    this.isKey = isKey;
    if (this.closers.length <= this.maxReportedDepth) this.listener.start(this.closers.length, isKey, at);
  }

  private endToken(at: number): ScanState {
    if (this.closers.length <= this.maxReportedDepth) this.listener.end(this.closers.length, at);
    return this.isKey ? ScanState.Colon : ScanState.AfterValue;
  }

  /** Takes a byte between tokens that is not white space. Like the other `after` methods, it gives the next state. */
  private afterStructuralByte(state: ScanState, byte: number, at: number): ScanState {
    const { closers } = this;
    if (state === ScanState.Value || (state === ScanState.FirstItem && byte !== Ascii.CloseArray))
      return this.afterValueStart(state, byte, at);
    if (state === ScanState.Colon) return byte === Ascii.Colon ? ScanState.Value : this.fail(state, byte);
    if (byte === Ascii.Quote && state !== ScanState.AfterValue) {
      this.startToken(true, at);
      return ScanState.String;
    }
    if (closers.length === 0) throw new ScanFailure('trailing', 'the end of the file', byte);
    const closer = closers[closers.length - 1];
    if (byte === Ascii.Comma && state === ScanState.AfterValue)
      return closer === Ascii.CloseObject ? ScanState.Key : ScanState.Value;
    if (byte !== closer || state === ScanState.Key) this.fail(state, byte);
    closers.pop();
    this.isKey = false;
    return this.endToken(at + 1);
  }

  private afterValueStart(state: ScanState, byte: number, at: number): ScanState {
    let next: ScanState;
    if (byte === Ascii.Quote) next = ScanState.String;
    else if (byte === Ascii.OpenObject) next = ScanState.FirstKey;
    else if (byte === Ascii.OpenArray) next = ScanState.FirstItem;
    else if (byte === Ascii.Minus) next = ScanState.Sign;
    else if (byte >= Ascii.Digit0 && byte <= Ascii.Digit9) next = afterNumberByte(ScanState.Sign, byte);
    else {
      this.word = WORDS.get(byte) ?? this.fail(state, byte);
      this.remaining = this.word.length - 1;
      next = ScanState.Word;
    }
    this.startToken(false, at);
    if (byte === Ascii.OpenObject || byte === Ascii.OpenArray) {
      this.closers.push(byte === Ascii.OpenObject ? Ascii.CloseObject : Ascii.CloseArray);
      if (this.closers.length > this.maxDepth) throw new ScanFailure('depth', 'less nesting', byte);
    }
    return next;
  }

  /** Takes a byte of a literal or of an escape. */
  private afterLetter(state: ScanState, byte: number, at: number): ScanState {
    const letter = String.fromCharCode(byte);
    if (state === ScanState.Word) {
      if (letter !== this.word[this.word.length - this.remaining]) this.fail(state, byte);
      this.remaining--;
      return this.remaining > 0 ? ScanState.Word : this.endToken(at + 1);
    }
    const allowed = state === ScanState.Hex ? HEX_DIGITS : ESCAPE_LETTERS;
    if (!allowed.includes(letter)) this.fail(state, byte);
    if (state === ScanState.Hex) this.remaining--;
    else this.remaining = letter === 'u' ? 4 : 0;
    return this.remaining > 0 ? ScanState.Hex : ScanState.String;
  }
}
