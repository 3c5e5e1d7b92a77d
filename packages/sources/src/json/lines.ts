import { PipelineError, splitBudget, type Settings } from '@millrace/core';
import { checkUtf8, formatPosition, LINE_FEED, tooLongError, type JsonBlock, type JsonFile } from './block.js';
import { readContent } from './content.js';
import { checkLongLines, LONG_LINE_BYTES } from './long-lines.js';

/** How much of a file is looked at to tell whether it is JSON and not JSON Lines. */
const HEAD_BYTES = 64 << 10;

/** An opening bracket and then what may start a value, which a log line such as `[INFO]` does not have. */
const ARRAY_START = /^\[\s*(?:[[\]{"\d-]|true|false|null|$)/;
/** After the first line of a pretty-printed object comes a key, a closing bracket or an indent. */
const OBJECT_CONTINUATION = /^\s*["\]}]|^\s*[ \t]\S/;

/** Refuses a file that is one JSON document, whose lines would otherwise load as fragments or as a single list. */
function checkIsLines({ file, bytes }: JsonBlock, isWholeFile: boolean): void {
  const head = bytes.toString('latin1', 0, HEAD_BYTES);
  const start = head.search(/[^ \t\r\n]/);
  if (start < 0) return;
  const end = bytes.indexOf(LINE_FEED, start);
  const lineTail = bytes.toString('latin1', Math.max(start, end - 64), end);
  const lastCharacter = lineTail.trimEnd().at(-1);
  const following = bytes.toString('latin1', end + 1, end + HEAD_BYTES);
  // A line that holds a whole array is a row, unless it is the only line.
  const isOnlyLine = isWholeFile && following.trim() === '';
  const isArray = ARRAY_START.test(head.slice(start)) && (lastCharacter !== ']' || isOnlyLine);
  const isSpread = head[start] === '{' && lastCharacter !== '}' && OBJECT_CONTINUATION.test(following);
  if (!isArray && !isSpread) return;
  const problem = isArray ? 'this file is a JSON array' : 'this JSON is spread over several lines';
  const position = formatPosition(file, head.slice(0, start).split('\n').length);
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${position}: ${problem}, but readJsonl() needs one row on each line. Use readJson().`,
  );
}

/** This is made outside `createBlock`, where the closure would keep the block's bytes alive. */
function createLineLocator(file: JsonFile, firstLine: number): JsonBlock['locate'] {
  return (line) => formatPosition(file, firstLine + line);
}

function createBlock(file: JsonFile, bytes: Buffer, firstLine: number, isLast: boolean): JsonBlock {
  const block = { file, bytes, locate: createLineLocator(file, firstLine) };
  checkUtf8(block);
  if (firstLine === 1) checkIsLines(block, isLast);
  return block;
}

/** Cuts a JSON Lines file into blocks of whole lines. It finds the line feeds, and neither decodes nor parses. */
export async function* splitLines(
  file: JsonFile,
  settings: Settings,
  blockBytes: number = splitBudget(settings).block,
): AsyncGenerator<JsonBlock> {
  let held: Buffer[] = [];
  let heldBytes = 0;
  // The line that is not yet complete: its number, and where it starts among the held bytes.
  let line = 1;
  let lineStart = 0;
  // The number of the first line that is held.
  let firstLine = 1;
  let holdsLongLine = false;
  const checked = (block: JsonBlock): JsonBlock => {
    if (holdsLongLine) checkLongLines(block, settings);
    holdsLongLine = false;
    return block;
  };
  const checkLength = (lineEnd: number): void => {
    holdsLongLine ||= lineEnd - lineStart > LONG_LINE_BYTES;
    if (lineEnd - lineStart <= settings.maxRowBytes) return;
    const advice = line === 1 ? 'If the file is one JSON document, use readJson(); otherwise raise' : 'Raise';
    throw tooLongError(formatPosition(file, line), 'this line', settings, advice);
  };
  for await (const chunk of readContent(file, () => line)) {
    if (lineStart >= blockBytes) {
      const bytes = Buffer.concat(held);
      yield checked(createBlock(file, bytes.subarray(0, lineStart), firstLine, false));
      held = [Buffer.from(bytes.subarray(lineStart))];
      heldBytes -= lineStart;
      lineStart = 0;
      firstLine = line;
    }
    for (let at = chunk.indexOf(LINE_FEED); at >= 0; at = chunk.indexOf(LINE_FEED, at + 1)) {
      checkLength(heldBytes + at);
      lineStart = heldBytes + at + 1;
      line++;
    }
    held.push(chunk);
    heldBytes += chunk.length;
    checkLength(heldBytes);
  }
  if (heldBytes > lineStart) held.push(Buffer.of(LINE_FEED));
  if (heldBytes > 0) yield checked(createBlock(file, Buffer.concat(held), firstLine, true));
}
