// Reads JSON files as blocks of JSON lines, and those as pages.
import type { InternalReadContext, Page } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { orderedFlatMap } from '@millrace/streams';
import { fileLabel, streamFile } from '../downloads.js';
import { handleEmptyFiles } from '../empty-files.js';
import { getListedUrl, unpackZips } from '../zip-members.js';
import type { JsonBlock, JsonFile } from './block.js';
import { splitElements } from './elements.js';
import type { JsonlOptions, JsonOptions } from './index.js';
import { splitLines } from './lines.js';
import { blocksToPages } from './pages.js';
import { readFirstKeys } from './rows.js';

const JSON_MEMBERS = [['json', 'jsonl', 'ndjson', 'geojson']];

const isWhitespace = (byte: number): boolean => byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09;

export function readJsonPages(
  files: AsyncIterable<FileItem>,
  layout: 'lines' | 'elements',
  options: JsonOptions & JsonlOptions,
  context: InternalReadContext,
): AsyncIterable<Page> {
  const { settings } = context;
  const splitFile = (file: JsonFile): AsyncIterable<JsonBlock> =>
    layout === 'lines' ? splitLines(file, settings) : splitElements(file, options, settings);
  const onEmptyFile = handleEmptyFiles(options, context);
  async function* read(file: FileItem, signal: AbortSignal): AsyncGenerator<JsonBlock> {
    const name = fileLabel(file);
    let isFirst = true;
    // A JSON document without a value does not parse, and `[]` is a table without rows.
    let isEmpty = layout === 'lines';
    for await (const block of splitFile({
      name,
      url: getListedUrl(file),
      warn: context.report.warn,
      open: () => streamFile(file, signal),
    })) {
      if (isFirst) context.files.checkKeys(name, readFirstKeys(block));
      isFirst = false;
      isEmpty &&= block.bytes.every(isWhitespace);
      yield block;
    }
    if (isEmpty) onEmptyFile(file, name);
  }
  const blocks = orderedFlatMap(
    unpackZips(files, JSON_MEMBERS, context),
    context.hints.parallelism,
    read,
    context.signal,
  );
  return blocksToPages(blocks, options, context);
}
