import { formatBytes, PipelineError, type ReadContext } from '@millrace/core';
import { damaged, type Archive } from './archive.js';

export type Attributes = Readonly<Record<string, string | undefined>>;

/** Names come without their prefix, which writers choose freely. */
export interface Handler {
  open(name: string, attributes: Attributes): void;
  close?(name: string): void;
  text?(text: string): void;
}

/** Far more than any part of a workbook has. */
const DEEPEST = 100;

export const localName = (name: string): string => name.slice(name.indexOf(':') + 1);

export const isOn = (flag: string | undefined): boolean => flag === '1' || flag === 'true';

/** Undoes the `_x000D_` in which a workbook keeps characters that XML cannot. */
export const unescaped = (text: string): string =>
  text.replace(/_x([0-9A-Fa-f]{4})_/g, (_, code: string) => String.fromCharCode(parseInt(code, 16)));

/** Feeds a part to the handler, and yields after each piece so that what the handler has gathered can move on. */
export async function* parsing(
  archive: Archive,
  path: string,
  handler: Handler,
  { settings, signal }: ReadContext,
): AsyncGenerator<void> {
  const { SaxesParser } = await import('saxes');
  const parser = new SaxesParser({ position: false });
  const decoder = new TextDecoder('utf-8', { fatal: true });
  let depth = 0;
  let itemBytes = 0;
  parser.on('opentag', ({ name, attributes }) => {
    if (++depth > DEEPEST) throw new Error(`${path} nests too deeply`);
    handler.open(localName(name), attributes as Attributes);
  });
  parser.on('closetag', ({ name }) => {
    const local = localName(name);
    // A row, a shared text or a style: the largest thing that a handler holds unfinished.
    if (--depth <= 1 || (depth === 2 && local !== 'r')) itemBytes = 0;
    handler.close?.(local);
  });
  for (const event of ['text', 'cdata'] as const) parser.on(event, (text) => handler.text?.(text));
  try {
    for await (const piece of archive.read(path)) {
      signal.throwIfAborted();
      if (itemBytes > settings.maxRowBytes) {
        throw new PipelineError(
          'LIMIT_EXCEEDED',
          `${archive.file.url}: ${path} has a row or a text of more than ${formatBytes(settings.maxRowBytes)}. Raise maxRowBytes.`,
        );
      }
      parser.write(decoder.decode(piece, { stream: true }));
      itemBytes += piece.length;
      yield;
    }
    parser.close();
  } catch (error) {
    signal.throwIfAborted();
    throw damaged(archive.file, error);
  }
}

export async function parse(archive: Archive, path: string, handler: Handler, context: ReadContext): Promise<void> {
  for await (const _ of parsing(archive, path, handler, context));
}

/** Gathers the text of a shared or inline string from its runs, without the reading aids of East Asian text. */
export class RichText {
  private gathered = '';
  private isInText = false;
  private isInAid = false;

  open(name: string): void {
    if (name === 'rPh') this.isInAid = true;
    this.isInText = name === 't' && !this.isInAid;
  }

  close(name: string): void {
    if (name === 'rPh') this.isInAid = false;
    this.isInText = false;
  }

  text(text: string): void {
    if (this.isInText) this.gathered += text;
  }

  take(): string {
    const text = unescaped(this.gathered);
    this.gathered = '';
    return text;
  }
}
