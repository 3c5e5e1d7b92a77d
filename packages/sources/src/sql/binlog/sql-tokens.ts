// Enough of MySQL's syntax to tell what a statement names.
import type { TableName } from './table-map.js';

interface Token {
  /** A name without its quotes. A string has none. */
  readonly text: string;
  /** A bare word in upper case, or a sign. A quoted name and a string have none. */
  readonly word: string;
}

/** The SQL modes that change how quotes are read. */
export interface Quoting {
  readonly hasAnsiQuotes?: boolean;
  readonly hasNoEscapes?: boolean;
}

/** What stands in a comment that starts with `!` is run, so only its marks are passed over. */
const BLANK = /\s+|\/\*M?!\d*|\*\/|\/\*[^]*?\*\/|(?:#|--(?=\s|$))[^\n]*/y;
const WORD = /[\w$\u0080-\uffff]+/y;

function matchAt(pattern: RegExp, sql: string, at: number): string | undefined {
  pattern.lastIndex = at;
  return pattern.exec(sql)?.[0];
}

function findClosingQuote(sql: string, start: number, hasEscapes: boolean): number {
  const quote = sql[start];
  let at = start + 1;
  while (at < sql.length) {
    const isPair = sql[at] === quote ? sql[at + 1] === quote : hasEscapes && sql[at] === '\\';
    if (sql[at] === quote && !isPair) break;
    at += isPair ? 2 : 1;
  }
  return at;
}

/** It is lazy, since the first words mostly suffice, and a statement may be very long. */
function* tokenize(sql: string, { hasAnsiQuotes, hasNoEscapes }: Quoting): Generator<Token> {
  for (let at = 0; at < sql.length;) {
    const first = sql.charAt(at);
    const blank = matchAt(BLANK, sql, at);
    if (blank) at += blank.length;
    else if ('`"\''.includes(first)) {
      const isName = first === '`' || (first === '"' && hasAnsiQuotes);
      const end = findClosingQuote(sql, at, !isName && !hasNoEscapes);
      yield { text: isName ? sql.slice(at + 1, end).replaceAll(first + first, first) : '', word: '' };
      at = end + 1;
    } else {
      const text = matchAt(WORD, sql, at) ?? first;
      yield { text, word: text.toUpperCase() };
      at += text.length;
    }
  }
}

export class Tokens {
  private next: Token | undefined;

  private constructor(
    private readonly rest: Iterator<Token, unknown>,
    /** The schema of a table that is named without one. */
    readonly schema: string,
  ) {
    this.take();
  }

  static of(sql: string, schema: string, quoting: Quoting = {}): Tokens {
    return new Tokens(tokenize(sql, quoting), schema);
  }

  get isAtEnd(): boolean {
    return this.next === undefined;
  }

  /** The next word, which stays to be read. */
  get word(): string {
    return this.next?.word ?? '';
  }

  /** Reads the next token, and gives its text. */
  take(): string {
    const text = this.next?.text ?? '';
    const { done, value } = this.rest.next();
    this.next = done ? undefined : value;
    return text;
  }

  /** Reads the next word if it is one of these. */
  accept(...words: readonly string[]): boolean {
    const isAccepted = words.includes(this.word);
    if (isAccepted) this.take();
    return isAccepted;
  }

  /** Reads on through the first of these words, and gives it. */
  find(...words: readonly string[]): string | undefined {
    while (!this.isAtEnd) {
      const { word } = this;
      this.take();
      if (words.includes(word)) return word;
    }
    return undefined;
  }

  skipIfExists(): void {
    if (this.accept('IF')) this.find('EXISTS');
  }

  takeTable(schema: string = this.schema): TableName {
    this.skipIfExists();
    const first = this.take();
    return this.accept('.') ? { schema: first, name: this.take() } : { schema, name: first };
  }

  /** Reads up to the end, or through the bracket that closes a list, and gives the parts between its commas. */
  takeParts(): TokenList[] {
    const parts: Token[][] = [[]];
    for (let depth = 0; this.next && depth >= 0; this.take()) {
      if (this.word === '(') depth++;
      if (this.word === ')') depth--;
      if (this.word === ',' && depth === 0) parts.push([]);
      else if (depth >= 0) parts.at(-1)?.push(this.next);
    }
    return parts.map((part) => ({
      words: new Set(part.map(({ word }) => word)),
      read: () => new Tokens(part.values(), this.schema),
    }));
  }

  /** Reads a list in brackets, and gives the first name in each of its parts. */
  takeNames(): string[] {
    this.find('(');
    return this.takeParts().map((part) => part.read().take());
  }
}

/** A part of a statement, which can be read more than once. */
export interface TokenList {
  readonly words: ReadonlySet<string>;
  read(): Tokens;
}
