// The second pass, for parts that did not fit on disk together.
import { deriveContext, PipelineError, type InternalReadContext } from '@millrace/core';
import { batchBySize, eachInParallel } from '../downloads.js';
import type { TempFiles } from '../temp-files.js';
import { makeCleanCopy } from './clean-copy.js';
import { readDataSegments } from './inner-rows.js';
import type { CsvFile } from './inspect.js';
import { encodeSegment, isTemporary, type CsvPart } from './parts.js';
import type { CsvSegment } from './segments.js';

/** Groups the parts of each file, which are next to each other. */
function groupByFile(parts: readonly CsvPart[]): CsvPart[][] {
  const groups: CsvPart[][] = [];
  for (const part of parts) {
    const group = groups.at(-1);
    if (group?.[0]?.file === part.file) group.push(part);
    else groups.push([part]);
  }
  return groups;
}

/** Makes freed parts again, in order, and yields as many as fit on disk. They stay until the next ones are asked for. */
export async function* recreateParts(
  parts: readonly CsvPart[],
  temp: TempFiles,
  segmenting: { readonly encoding: string | undefined; readonly length: number },
  context: InternalReadContext,
): AsyncGenerator<readonly CsvPart[]> {
  // The first pass has set the bad rows aside, and given the warnings.
  const silentContext = deriveContext(context, { report: { badRow: () => {}, warn: () => {} } });
  const lastParts = new Map(parts.map((part) => [part.file, part]));
  /** The files that have been read in part. */
  const openFiles = new Map<CsvFile, AsyncGenerator<CsvSegment>>();

  async function encode({ kind, file }: CsvPart, segment: CsvSegment): Promise<Buffer> {
    if (kind !== 'copy') return encodeSegment(segment);
    const copy = await makeCleanCopy(file, segment, silentContext);
    return copy.bytes;
  }

  /** Reads the next segment of a part's file, which must come out as it did in the first pass. */
  async function readNextSegment(part: CsvPart): Promise<Buffer> {
    const { file } = part;
    const source = file.stamp?.path ?? file.stream;
    const segments =
      openFiles.get(file) ??
      readDataSegments({ ...file, source }, segmenting.encoding, segmenting.length, silentContext);
    openFiles.set(file, segments);
    const next = await segments.next();
    const bytes = next.done ? undefined : await encode(part, next.value);
    const isLast = lastParts.get(file) === part;
    if (bytes?.length !== part.size || (isLast && !(await segments.next()).done)) {
      throw new PipelineError(
        'FILE_CHANGED',
        `${file.url} changed while it was read. Run again once nothing is writing to it.`,
      );
    }
    if (isLast) openFiles.delete(file);
    return bytes;
  }

  async function fill(fileParts: readonly CsvPart[], signal: AbortSignal): Promise<void> {
    for (const part of fileParts) {
      const { url, stream } = part.file;
      const bytes = part.kind === 'download' ? undefined : await readNextSegment(part);
      await temp.fill(part, url, () => (bytes ? [bytes] : stream(signal)));
    }
  }

  const limits = {
    maxItems: Infinity,
    maxBytes: (): Promise<number> => temp.capacity(),
    sizeOnDisk: (part: CsvPart): number => (isTemporary(part) ? part.size : 0),
  };
  try {
    for await (const batch of batchBySize(parts, limits)) {
      for await (const _filled of eachInParallel(groupByFile(batch.filter(isTemporary)), context, fill));
      yield batch;
      for (const part of batch) temp.free(part);
    }
  } finally {
    for (const segments of openFiles.values()) await segments.return(undefined);
  }
}
