import type { ReadContext } from '@millrace/core';
import { stampOf, type FileItem } from '@millrace/storage';
import { readLayout, type CsvFile, type Layout } from './layout.js';
import type { CsvOptions } from './options.js';
import { checkGzip, readBytesAt, unreadable } from './text.js';

const FIRST_BYTES = 1 << 14;

/** Lists the files that have any cells, each with its layout. */
export async function surveyFiles(pages: AsyncIterable<readonly FileItem[]>, options: CsvOptions, context: ReadContext): Promise<CsvFile[]> {
  const files: CsvFile[] = [];
  const layouts = new Map<string, Layout>();
  const byFirstLine = new Map<string, Layout>();
  const buffer = Buffer.allocUnsafe(FIRST_BYTES);
  for await (const page of pages) {
    context.signal.throwIfAborted();
    for (const item of page) {
      const stamp = stampOf(item);
      const start = firstBytes(item.url, stamp.path, buffer);
      const isGzip = (start[0] === 0x1f && start[1] === 0x8b) || (start.length < 2 && /\.gz$/i.test(stamp.path));
      const file = { url: item.url, stamp, isGzip };
      const firstLine = isGzip ? undefined : /^[^\r\n]+(?:\r\n|\n|\r(?=.))/s.exec(start.toString('latin1'))?.[0];

      let layout = byFirstLine.get(firstLine ?? '');
      if (!layout) {
        const found = await readLayout(file, options, context);
        if (!found) continue;
        const id = JSON.stringify({ ...found, sample: undefined });
        layout = layouts.get(id) ?? found;
        layouts.set(id, layout);
        if (firstLine && isToldByFirstLine(layout, options)) byFirstLine.set(firstLine, layout);
      }
      if (isGzip) await checkGzip(file, context.signal);
      files.push({ ...file, layout });
    }
  }
  return files;
}

function firstBytes(url: string, path: string, buffer: Buffer): Buffer {
  try {
    return readBytesAt(path, 0, buffer);
  } catch (cause) {
    throw unreadable(url, cause);
  }
}

/** A header of several names on the first line settles the layout, so the next file that has it needs no sniffing. */
function isToldByFirstLine({ linesAbove, newline, names }: Layout, { header = true }: CsvOptions): boolean {
  return header === true && linesAbove === 1 && newline !== undefined && names.filter((name) => name !== '').length > 1;
}
