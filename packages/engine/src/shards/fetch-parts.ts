// Fetches a load's files from the shared storage of a distributed run.
import { join } from 'node:path';
import { listParts, mapParts, type PackageWrite, type Part } from '../packages/manifest.js';
import type { LoadPackage } from '../packages/store.js';
import type { Session } from '../run/session.js';
import type { SharedStorage } from './documents.js';

/**
 * The share of the working folder's free space for files that are fetched up front. The rest is for the files that are
 * fetched one at a time, and for what the destination makes of them.
 */
const FETCHED_SHARE = 1 / 3;

/** Fetches as many of the writes' files as fit, because one query can load many local files. */
export async function fetchWhatFits(
  writes: readonly PackageWrite[],
  { folder }: LoadPackage,
  { scratch, signal }: Pick<Session, 'scratch' | 'signal'>,
  storage: SharedStorage,
): Promise<PackageWrite[]> {
  let freeBytes = scratch.room * FETCHED_SHARE;
  const fetched = new Map<Part, Part>();
  const files: [string, string][] = [];
  for (const part of listParts({ writes })) {
    if (!('stagedFile' in part) || part.bytes > freeBytes) break;
    freeBytes -= part.bytes;
    const { stagedFile, ...rest } = part;
    const file = `${files.length}.parquet`;
    files.push([stagedFile, join(folder, file)]);
    fetched.set(part, { ...rest, file });
  }
  await storage.files.getEach(files, signal);
  return Promise.all(writes.map((write) => mapParts(write, (part) => fetched.get(part) ?? part)));
}
