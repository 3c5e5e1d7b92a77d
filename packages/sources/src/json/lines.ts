import { splitBudget, PipelineError, type Settings } from '@millrace/core';
import { checkedBlock, LINE_FEED, positionOf, tooLong, type Block, type JsonFile } from './block.js';
import { contentOf } from './content.js';

/** How much of a file is looked at to tell whether it is JSON and not JSON Lines. */
const HEAD_BYTES = 64 << 10;

const ARRAY_START = /^\[\s*(?:[[\]{"\d-]|true|false|null|$)/;

/** Refuses a file that is one JSON document, whose lines would otherwise load as fragments or as a single list. */
function checkIsLines({ file, bytes }: Block, isWholeFile: boolean): void {
  const head = bytes.toString('latin1', 0, HEAD_BYTES);
  const start = head.search(/[^ \t\r\n]/);
  if (start < 0) return;
  const end = bytes.indexOf(LINE_FEED, start);
  const [opener, closer] = [
    head[start],
    bytes
      .toString('latin1', Math.max(start, end - 64), end)
      .trimEnd()
      .at(-1),
  ];
  const following = bytes.toString('latin1', end + 1, end + HEAD_BYTES);
  const isArray = ARRAY_START.test(head.slice(start)) && (closer !== ']' || (isWholeFile && following.trim() === ''));
  const isSpread = opener === '{' && closer !== '}' && /^\s*["\]}]|^\s*[ \t]\S/.test(following);
  if (!isArray && !isSpread) return;
  const problem = isArray ? 'this file is a JSON array' : 'this JSON is spread over several lines';
  const position = positionOf(file, head.slice(0, start).split('\n').length);
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${position}: ${problem}, but readJsonl() needs one row on each line. Use readJson().`,
  );
}

function blockOf(file: JsonFile, bytes: Buffer, firstLine: number, isLast: boolean): Block {
  const block = checkedBlock({ file, bytes, locate: lineLocator(file, firstLine) });
  if (firstLine === 1) checkIsLines(block, isLast);
  return block;
}

const lineLocator =
  (file: JsonFile, firstLine: number) =>
  (line: number): string =>
    positionOf(file, firstLine + line);

/** Cuts a JSON Lines file into blocks of whole lines. It finds the line feeds, and neither decodes nor parses. */
export async function* lineBlocks(
  file: JsonFile,
  settings: Settings,
  blockBytes: number = splitBudget(settings).block,
): AsyncGenerator<Block> {
  let held: Buffer[] = [];
  let heldBytes = 0;
  // The line that is not yet complete: its number, and where it starts among the held bytes.
  let line = 1;
  let lineStart = 0;
  let firstLine = 1;
  const checkLength = (lineEnd: number): void => {
    if (lineEnd - lineStart <= settings.maxRowBytes) return;
    throw tooLong(
      positionOf(file, line),
      'this line',
      settings,
      line === 1 ? 'If the file is one JSON document, use readJson(); otherwise raise' : 'Raise',
    );
  };
  for await (const chunk of contentOf(file, () => line)) {
    if (lineStart >= blockBytes) {
      const bytes = Buffer.concat(held);
      yield blockOf(file, bytes.subarray(0, lineStart), firstLine, false);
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
  if (heldBytes > 0) yield blockOf(file, Buffer.concat(held), firstLine, true);
}
