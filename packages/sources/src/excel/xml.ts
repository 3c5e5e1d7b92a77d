import { formatBytes, PipelineError, type ReadContext } from '@millrace/core';
import { damagedError, type WorkbookArchive } from './archive.js';

export type XmlAttributes = Readonly<Record<string, string | undefined>>;

/** Is told of a part's XML. Names come without their prefix, which writers choose freely. */
export interface XmlHandler {
  open(name: string, attributes: XmlAttributes): void;
  close?(name: string): void;
  text?(text: string): void;
}

/** This is far deeper than any part of a workbook nests. */
const MAX_DEPTH = 100;

export const localName = (name: string): string => name.slice(name.indexOf(':') + 1);

export const isTrue = (flag: string | undefined): boolean => flag === '1' || flag === 'true';

/** Undoes the `_x000D_` in which a workbook keeps characters that XML cannot. */
export const unescapeText = (text: string): string =>
  text.replace(/_x([0-9A-Fa-f]{4})_/g, (_, code: string) => String.fromCharCode(parseInt(code, 16)));

/** Feeds a part to the handler, and yields after each piece so that what the handler has gathered can move on. */
export async function* parsePartInSteps(
  archive: WorkbookArchive,
  path: string,
  handler: XmlHandler,
  { settings, signal }: ReadContext,
): AsyncGenerator<void> {
  const { SaxesParser } = await import('saxes');
  const parser = new SaxesParser({ position: false });
  const decoder = new TextDecoder('utf-8', { fatal: true });
  let depth = 0;
  // The size so far of the open row, shared string or style, which is the most that a handler holds unfinished.
  let itemBytes = 0;
  parser.on('opentag', ({ name, attributes }) => {
    depth++;
    if (depth > MAX_DEPTH) throw new Error(`${path} nests too deeply`);
    handler.open(localName(name), attributes as XmlAttributes);
  });
  parser.on('closetag', ({ name }) => {
    const local = localName(name);
    depth--;
    // A run of rich text, `r`, is at the same depth as a row, but is only a part of its string.
    if (depth <= 1 || (depth === 2 && local !== 'r')) itemBytes = 0;
    handler.close?.(local);
  });
  for (const event of ['text', 'cdata'] as const) parser.on(event, (text) => handler.text?.(text));
  try {
    for await (const piece of archive.read(path)) {
      signal.throwIfAborted();
      if (itemBytes > settings.maxRowBytes) {
        throw new PipelineError(
          'LIMIT_EXCEEDED',
          `${archive.file.url}: ${path} has a row or a text of more than ${formatBytes(settings.maxRowBytes)}. ` +
            `Raise maxRowBytes.`,
        );
      }
      parser.write(decoder.decode(piece, { stream: true }));
      itemBytes += piece.length;
      yield;
    }
    parser.close();
  } catch (error) {
    signal.throwIfAborted();
    throw damagedError(archive.file, error);
  }
}

export async function parsePart(
  archive: WorkbookArchive,
  path: string,
  handler: XmlHandler,
  context: ReadContext,
): Promise<void> {
  for await (const _ of parsePartInSteps(archive, path, handler, context));
}

/** Gathers the text of a shared or inline string from its runs, without the phonetic guides of East Asian text. */
export class RichText {
  private gathered = '';
  private isInText = false;
  private isInPhoneticGuide = false;

  open(name: string): void {
    if (name === 'rPh') this.isInPhoneticGuide = true;
    this.isInText = name === 't' && !this.isInPhoneticGuide;
  }

  close(name: string): void {
    if (name === 'rPh') this.isInPhoneticGuide = false;
    this.isInText = false;
  }

  text(text: string): void {
    if (this.isInText) this.gathered += text;
  }

  take(): string {
    const text = unescapeText(this.gathered);
    this.gathered = '';
    return text;
  }
}
