import { formatBytes, PipelineError, type Settings } from '@millrace/core';
import { isUtf8 } from 'node:buffer';

export const LINE_FEED = 10;

/** A listed file, as the JSON readers need it. */
export interface JsonFile {
  /** What messages call it. */
  readonly name: string;
  readonly url: string;
  open(): AsyncIterable<Buffer>;
}

/** Lines of JSON from one file. Each ends with a line feed. */
export interface Block {
  readonly file: JsonFile;
  readonly bytes: Buffer;
  /** Where the block's line at an index, from 0, is in the file. It does not keep the bytes alive. */
  readonly locate: (line: number) => string;
}

export const positionOf = (file: JsonFile, line: number): string => `${file.name}, line ${line}`;

/** The block, once it is known to be UTF-8. */
export function checkedBlock(block: Block): Block {
  const { bytes } = block;
  if (isUtf8(bytes)) return block;
  let line = 0;
  for (let start = 0, end = bytes.indexOf(LINE_FEED); isUtf8(bytes.subarray(start, end)); line++) {
    start = end + 1;
    end = bytes.indexOf(LINE_FEED, start);
  }
  throw notUtf8(block.locate(line));
}

export function notUtf8(position: string): PipelineError {
  return new PipelineError(
    'FILE_UNREADABLE',
    `${position}: these bytes are not UTF-8, which JSON must be. Save or convert the file as UTF-8.`,
  );
}

export function tooLong(
  position: string,
  what: string,
  { maxRowBytes }: Settings,
  cure: string = 'Raise',
): PipelineError {
  return new PipelineError(
    'LIMIT_EXCEEDED',
    `${position}: ${what} is longer than ${formatBytes(maxRowBytes)}. ${cure} the "maxRowBytes" setting.`,
  );
}
