import type { ReadContext } from '@millrace/core';
import { stampOf, type FileItem } from '@millrace/storage';
import { readLayout, type CsvFile, type Layout } from './layout.js';
import type { CsvOptions } from './options.js';
import { RegularityCheck } from './regular.js';
import { bytesOf, readBytesAt, unreadable, type TextFile } from './text.js';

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
      const whole = !isGzip && start.length < FIRST_BYTES ? start : undefined;
      files.push({ ...file, layout, isRegular: await isRegular(file, layout, whole, context.signal) });
    }
  }
  return files;
}

/** Also verifies a gzip file, whose checksum DuckDB ignores. */
async function isRegular(file: TextFile, layout: Layout, whole: Buffer | undefined, signal: AbortSignal): Promise<boolean> {
  if (layout.newline === undefined) return false;
  const check = new RegularityCheck(layout);
  if (whole) check.add(whole);
  else for await (const bytes of bytesOf(file, signal)) check.add(bytes);
  return check.passed;
}

function firstBytes(url: string, path: string, buffer: Buffer): Buffer {
  try {
    return readBytesAt(path, 0, buffer);
  } catch (cause) {
    throw unreadable(url, cause);
  }
}

/** A header of several names on the first line settles the layout, so the next file that has it needs no sniffing. */
function isToldByFirstLine({ linesAbove, newline, names, sample }: Layout, { header = true }: CsvOptions): boolean {
  return header === true && linesAbove === 1 && newline !== undefined && sample.length > 0 && names.filter((name) => name !== '').length > 1;
}
