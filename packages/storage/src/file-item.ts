// Builds the file items that every store gives.
import { FILE_DAY_TALLY, isRecord, PipelineError } from '@millrace/core';
import { withChecksums } from './checksums.js';
import type { ByteRange, FileItem, Store, TraceCounter } from './storage.js';

export type FileFacts = Omit<FileItem, 'open' | 'readBytes'>;

const DAY_MS = 86_400_000;

/** Counts a file under the day of its last change, so that two traces can be compared without listing their files. */
function tallyRead({ size, modifiedAt }: FileFacts, tally: TraceCounter): void {
  const day = Math.floor(modifiedAt.getTime() / DAY_MS);
  tally?.('filesRead', 1);
  tally?.('bytesRead', size);
  tally?.(`${FILE_DAY_TALLY.bytes}:${day}`, size);
  tally?.(`${FILE_DAY_TALLY.checksum}:${day}`, modifiedAt.getTime() - day * DAY_MS);
}

/** Gives a function to call whenever the file is read. It counts the first time. */
export function countFirstRead(facts: FileFacts, tally: TraceCounter): () => void {
  let isRead = false;
  return () => {
    if (!isRead) tallyRead(facts, tally);
    isRead = true;
  };
}

/** A range may reach past the end of the file, as in `slice`. */
export function clampRange(size: number, { start, end }: ByteRange = { start: 0, end: size }): ByteRange {
  const hasValidEnd = (Number.isInteger(end) || end === Infinity) && end >= start;
  if (Number.isInteger(start) && start >= 0 && hasValidEnd) {
    return { start: Math.min(start, size), end: Math.min(end, size) };
  }
  throw new PipelineError(
    'INVALID_OPTION',
    `open() takes { start, end }, whole numbers with 0 <= start <= end, not ${start} and ${end}.`,
  );
}

const storesByItem = new WeakMap<FileItem, Store>();

export function createFileItem(store: Store, facts: FileFacts, reads: Pick<FileItem, 'open' | 'readBytes'>): FileItem {
  const { open, readBytes } = withChecksums(reads, () => file);
  const file: FileItem = Object.defineProperties(
    { ...facts },
    { open: { value: open }, readBytes: { value: readBytes } },
  ) as FileItem;
  storesByItem.set(file, store);
  return file;
}

/** The store that listed this very item. */
export const findStore = (file: FileItem): Store | undefined => storesByItem.get(file);

export function isFileItem(value: unknown): value is FileItem {
  return isRecord(value) && typeof value['url'] === 'string' && typeof value['open'] === 'function';
}
