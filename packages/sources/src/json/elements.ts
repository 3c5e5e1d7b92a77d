import { splitBudget, PipelineError, type Settings } from '@millrace/core';
import { checkedBlock, LINE_FEED, notUtf8, positionOf, tooLong, type Block, type JsonFile } from './block.js';
import { contentOf } from './content.js';
import { cureForCharacter } from './habits.js';
import { Route } from './route.js';
import { JsonScanner, ScanFailure, type Listener } from './scanner.js';

const SPACE = 32;

// A file is often a single line, so the element's number is given too.
const elementLocator =
  (file: JsonFile, lines: readonly number[], before: number) =>
  (index: number): string =>
    `${positionOf(file, lines[index]!)}, element ${before + index + 1}`;

/** Copies each row of a JSON document onto a line of its own. */
class Splitter implements Listener {
  readonly scanner: JsonScanner;
  private readonly route: Route;
  private chunk: Buffer = Buffer.alloc(0);
  /** Finished rows up to `whole`, then the row or key that is being copied, up to `used`. */
  private output: Buffer = Buffer.alloc(0);
  private used = 0;
  whole = 0;
  private copying: { readonly depth: number; readonly isKey: boolean; readonly line: number; from: number } | undefined;
  /** The line on which each finished row starts. */
  private lines: number[] = [];
  private rowsTaken = 0;

  constructor(
    private readonly file: JsonFile,
    path: string | undefined,
    private readonly settings: Settings,
  ) {
    this.route = new Route(file.name, path);
    // The engine holds each row to the exact limit. This one bounds the scanner's own memory.
    this.scanner = new JsonScanner(this, this.route.depth, settings.maxNestingDepth + this.route.depth + 1);
  }

  push(chunk: Buffer): void {
    this.chunk = chunk;
    this.scanner.scan(chunk);
    if (!this.copying) return;
    this.copy(chunk.length);
    this.copying.from = 0;
  }

  finish(): void {
    this.scanner.finish();
    this.route.finish();
  }

  start(depth: number, isKey: boolean, offset: number): void {
    if (this.copying) return;
    const isWanted = isKey
      ? this.route.wantsKey(depth)
      : this.route.enter(depth, String.fromCharCode(this.chunk[offset]!));
    if (isWanted) this.copying = { depth, isKey, line: this.scanner.line, from: offset };
  }

  end(depth: number, offset: number): void {
    const { copying } = this;
    if (!copying) return this.route.leave(depth);
    if (depth > copying.depth) return;
    this.copy(offset);
    this.copying = undefined;
    if (copying.isKey) {
      this.route.key(JSON.parse(this.output.toString('utf8', this.whole, this.used)) as string);
      this.used = this.whole;
    } else {
      this.output[this.used++] = LINE_FEED;
      this.whole = this.used;
      this.lines.push(copying.line);
    }
  }

  /** The finished rows. */
  take(): Block {
    const block = {
      file: this.file,
      bytes: this.output.subarray(0, this.whole),
      locate: elementLocator(this.file, this.lines, this.rowsTaken),
    };
    this.output = Buffer.from(this.output.subarray(this.whole, this.used));
    this.used -= this.whole;
    this.whole = 0;
    this.rowsTaken += this.lines.length;
    this.lines = [];
    return checkedBlock(block);
  }

  private copy(end: number): void {
    const { from, depth, line } = this.copying!;
    const needed = this.used + end - from;
    if (needed - this.whole > this.settings.maxRowBytes) {
      const position = positionOf(this.file, line);
      if (depth > 0) throw tooLong(position, 'this element', this.settings);
      throw tooLong(
        position,
        'the file is one object, and so one row, which',
        this.settings,
        'Set "path" to the array of rows inside it, or raise',
      );
    }
    if (needed >= this.output.length) {
      const larger = Buffer.allocUnsafe(Math.ceil(needed * 1.5) + 1);
      this.output.copy(larger, 0, 0, this.used);
      this.output = larger;
    }
    const { chunk, output } = this;
    // In valid JSON a control character can only be white space between tokens.
    for (let at = from, to = this.used; at < end; at++, to++) output[to] = chunk[at]! < SPACE ? SPACE : chunk[at]!;
    this.used = needed;
  }
}

function explain(
  { kind, expected, byte, isAtValue }: ScanFailure,
  position: string,
  { maxNestingDepth }: Settings,
): PipelineError {
  const unreadable = (problem: string): PipelineError =>
    new PipelineError('FILE_UNREADABLE', `${position}: ${problem}`);
  if (kind === 'depth')
    return new PipelineError(
      'LIMIT_EXCEEDED',
      `${position}: values nest more than ${maxNestingDepth} deep. Raise the "maxNestingDepth" setting.`,
    );
  if (byte === undefined)
    return unreadable(
      `the file ends where ${expected} should be, so it is empty or cut short. Copy or export it again.`,
    );
  // UTF-16 shows itself by its byte-order mark or its zero bytes.
  if (byte === 0 || byte >= 0xfe) return notUtf8(position);
  if (kind === 'trailing')
    return unreadable(
      'more follows the end of the JSON value. If each line is a row, use readJsonl(); otherwise remove what follows.',
    );
  const found =
    byte < 128
      ? JSON.stringify(String.fromCharCode(byte))
      : 'a character that is not ASCII, such as a curly quote or a no-break space';
  const cure = (isAtValue && cureForCharacter(String.fromCharCode(byte))) || 'Mend the file, or export it again.';
  return unreadable(`this is not valid JSON: expected ${expected}, but found ${found}. ${cure}`);
}

/** Turns the elements of the array at `path` into blocks of JSON lines, checking the whole document on the way. */
export async function* elementBlocks(
  file: JsonFile,
  path: string | undefined,
  settings: Settings,
  blockBytes: number = splitBudget(settings).block,
): AsyncGenerator<Block> {
  const splitter = new Splitter(file, path, settings);
  try {
    for await (const chunk of contentOf(file, () => splitter.scanner.line)) {
      if (splitter.whole >= blockBytes) yield splitter.take();
      splitter.push(chunk);
    }
    splitter.finish();
  } catch (error) {
    throw error instanceof ScanFailure ? explain(error, positionOf(file, splitter.scanner.line), settings) : error;
  }
  if (splitter.whole > 0) yield splitter.take();
}
