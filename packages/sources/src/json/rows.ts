import {
  isRecord,
  LongFraction,
  errorMessage,
  parseJson,
  PipelineError,
  type BadRow,
  type RowsPage,
} from '@millrace/core';
import { LINE_FEED, type Block } from './block.js';
import { cureForLine } from './habits.js';

export interface RowOptions {
  readonly size: number;
  /** A page ends early once its lines have this many bytes. */
  readonly bytes?: number;
  readonly fileColumn: string | undefined;
  readonly onLongFraction: (fraction: LongFraction) => unknown;
  readonly reject: (bad: BadRow) => void;
}

const BLANK = /^[ \t\r]*$/;

function reasonOf(text: string, error: unknown): string {
  if (/[}\]]\r+[{[]/.test(text))
    return 'Its lines end in a carriage return alone. Save the file with LF or CRLF line endings.';
  if (text.startsWith('\0') || text.startsWith('\0', 1))
    return 'It holds zero bytes, as UTF-16 does. Save or convert the file as UTF-8.';
  return `It is not valid JSON (${errorMessage(error)}). ${cureForLine(text) ?? 'Each line must hold one whole JSON value.'}`;
}

function withFile(value: unknown, key: string, block: Block, line: number): Record<string, unknown> {
  // The engine puts a row that is not an object in `value` too.
  const row = isRecord(value) && !(value instanceof LongFraction) ? value : { value };
  if (!Object.hasOwn(row, key))
    return Object.defineProperty(row, key, {
      value: block.file.url,
      enumerable: true,
      writable: true,
      configurable: true,
    });
  throw new PipelineError(
    'INVALID_OPTION',
    `${block.locate(line)}: the row has a key "${key}" of its own. Give "fileColumn" another name.`,
  );
}

/** Parses blocks into pages of `size` rows. A page may span blocks and files. */
export class RowPager {
  private rows: unknown[] = [];
  private locators: Block['locate'][] = [];
  private lines: number[] = [];
  private bytes = 0;

  constructor(private readonly options: RowOptions) {}

  /** The pages that this block fills, each parsed only when it is asked for. */
  *add(block: Block): Generator<RowsPage> {
    const { bytes } = block;
    for (let start = 0, line = 0; start < bytes.length; line++) {
      const end = bytes.indexOf(LINE_FEED, start);
      this.parse(bytes.toString('utf8', start, end), block, line);
      this.bytes += end - start;
      start = end + 1;
      if (this.rows.length >= this.options.size || this.bytes >= (this.options.bytes ?? Infinity)) yield* this.flush();
    }
  }

  /** The page that is not yet full, if there is one. */
  *flush(): Generator<RowsPage> {
    const { rows, locators, lines } = this;
    if (rows.length === 0) return;
    [this.rows, this.locators, this.lines, this.bytes] = [[], [], [], 0];
    yield { kind: 'rows', rows, locate: (index) => locators[index]!(lines[index]!) };
  }

  private parse(written: string, block: Block, line: number): void {
    const { fileColumn, onLongFraction, reject } = this.options;
    // Files that were joined end to end have a byte-order mark in the middle.
    const text = written.charCodeAt(0) === 0xfeff ? written.slice(1) : written;
    if (BLANK.test(text)) return;
    let value: unknown;
    try {
      value = parseJson(text, onLongFraction);
    } catch (error) {
      return reject({ position: block.locate(line), reason: reasonOf(text, error), row: text.replace(/\r$/, '') });
    }
    this.rows.push(fileColumn === undefined ? value : withFile(value, fileColumn, block, line));
    this.locators.push(block.locate);
    this.lines.push(line);
  }
}
