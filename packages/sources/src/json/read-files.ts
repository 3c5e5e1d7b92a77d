// Reads JSON files as blocks of JSON lines, and those as pages.
import type { InternalReadContext, Page } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { orderedFlatMap } from '@millrace/streams';
import { fileLabel, streamFile } from '../downloads.js';
import { getListedUrl, unpackZips } from '../zip-members.js';
import type { JsonBlock, JsonFile } from './block.js';
import { splitElements } from './elements.js';
import type { JsonOptions } from './index.js';
import { splitLines } from './lines.js';
import { blocksToPages } from './pages.js';
import { readFirstKeys } from './rows.js';

const JSON_MEMBERS = [['json', 'jsonl', 'ndjson', 'geojson']];

export function readJsonPages(
  files: AsyncIterable<FileItem>,
  layout: 'lines' | 'elements',
  options: JsonOptions,
  context: InternalReadContext,
): AsyncIterable<Page> {
  const { settings } = context;
  const splitFile = (file: JsonFile): AsyncIterable<JsonBlock> =>
    layout === 'lines' ? splitLines(file, settings) : splitElements(file, options, settings);
  let hasWarned = false;
  async function* read(file: FileItem, signal: AbortSignal): AsyncGenerator<JsonBlock> {
    const name = fileLabel(file);
    let isFirst = true;
    for await (const block of splitFile({
      name,
      url: getListedUrl(file),
      warn: context.report.warn,
      open: () => streamFile(file, signal),
    })) {
      if (isFirst) context.files.checkKeys(name, readFirstKeys(block));
      isFirst = false;
      yield block;
    }
    // A failed export leaves an empty file, but so does a day without data.
    if (file.size > 0 || hasWarned) return;
    hasWarned = true;
    context.report.warn(`${name} is empty, so it gave no rows. Other empty files are not listed.`);
  }
  const blocks = orderedFlatMap(
    unpackZips(files, JSON_MEMBERS, context),
    context.hints.parallelism,
    read,
    context.signal,
  );
  return blocksToPages(blocks, options, context);
}
