// Parsed JSON can be fifty times the size of its text, so a long line is measured before anything parses it.
import { formatBytes, PipelineError, type Settings } from '@millrace/core';
import { LINE_FEED, type JsonBlock } from './block.js';

/** A shorter line is small whatever it holds. */
export const LONG_LINE_BYTES = 256 << 10;
/** Roughly what the parser makes of an object or a list, and of any other value. */
const CONTAINER_BYTES = 64;
const VALUE_BYTES = 16;
/** The share of `memoryLimit` that one parsed row may take. */
const ROW_SHARE = 1 / 4;

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

/** Gives the place of the quote that closes a string, or the line's length. */
function findStringEnd(line: Buffer, start: number): number {
  for (let at = line.indexOf('"', start + 1); at >= 0; at = line.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (line[at - 1 - backslashes] === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return line.length;
}

/** Says what is too much in the line, if anything is. */
function findExcess(line: Buffer, { maxNestingDepth, memoryLimit }: Settings): string | undefined {
  let depth = 0;
  let parsedBytes = 0;
  for (let at = 0; at < line.length; at++) {
    const byte = line[at];
    if (byte === QUOTE) at = findStringEnd(line, at);
    else if (byte === COMMA) parsedBytes += VALUE_BYTES;
    else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) depth--;
    else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
      parsedBytes += CONTAINER_BYTES;
      // The row path counts the last level exactly.
      if (++depth > maxNestingDepth + 1)
        return `nests objects and lists more than ${maxNestingDepth} deep. Flatten it, or raise "maxNestingDepth".`;
    }
  }
  if (parsedBytes <= memoryLimit * ROW_SHARE) return undefined;
  return (
    `has so many values that they would take ${formatBytes(parsedBytes)} of memory. ` +
    `Split it, or raise "memoryLimit", which is ${formatBytes(memoryLimit)}.`
  );
}

/** Throws for a line that could not be parsed within the limits. */
export function checkLongLines({ bytes, locate }: JsonBlock, settings: Settings): void {
  for (let line = 0, start = 0; start < bytes.length; line++) {
    const end = bytes.indexOf(LINE_FEED, start);
    const excess = end - start > LONG_LINE_BYTES && findExcess(bytes.subarray(start, end), settings);
    if (excess) throw new PipelineError('LIMIT_EXCEEDED', `${locate(line)}: this line ${excess}`);
    start = end + 1;
  }
}
