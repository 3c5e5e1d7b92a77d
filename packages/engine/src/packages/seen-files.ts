// A large change to `_mr_seen` is kept in files beside a package's manifest, a page in each.
import { pageSeenChange, type SeenChange, type SeenEntry, type SeenPage, type StateChange } from '@millrace/core';
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import type { PackageState, SeenFile } from './manifest.js';

export type PackagedSeen = Pick<PackageState, 'clearSeen' | 'addSeen' | 'seenFiles'>;

/** A package that is being written. */
export interface SeenFolder {
  readonly folder: string;
  /** Throws unless so many more bytes fit. */
  checkRoom(bytes: number): void;
}

function joinPages({ clearsAll, pages }: SeenChange): PackagedSeen {
  const all = [...pages];
  return { clearSeen: clearsAll ? 'all' : all.flatMap(({ clear }) => clear), addSeen: all.flatMap(({ add }) => add) };
}

function writePage(page: SeenPage, target: SeenFolder): SeenFile {
  const file = `seen-${randomBytes(8).toString('hex')}.json.gz`;
  const content = gzipSync(JSON.stringify(page), { level: 1 });
  target.checkRoom(content.length);
  writeFileSync(join(target.folder, file), content);
  return { file, bytes: content.length };
}

/** Gives the change as a manifest has it. Its last page stays in the manifest, and without a `target` all do. */
export function packageSeenChange({ clearsAll, pages }: SeenChange, target?: SeenFolder): PackagedSeen {
  if (!target) return joinPages({ clearsAll, pages });
  const seenFiles: SeenFile[] = [];
  let last: SeenPage | undefined;
  for (const page of pages) {
    if (last) seenFiles.push(writePage(last, target));
    last = page;
  }
  return { ...joinPages({ clearsAll, pages: last ? [last] : [] }), ...(seenFiles.length > 0 && { seenFiles }) };
}

/** Gives a package's state as a destination takes it. `folder` is the package's. */
export function openStateChange(stored: PackageState, folder: string): StateChange {
  const { source, resource, state, seenFiles } = stored;
  if (!seenFiles) return stored;
  function* readPages(files: readonly SeenFile[]): Generator<SeenPage> {
    for (const { file } of files) yield JSON.parse(gunzipSync(readFileSync(join(folder, file))).toString()) as SeenPage;
    yield* pageSeenChange(stored).pages;
  }
  const seenChange = (): SeenChange => ({ clearsAll: stored.clearSeen === 'all', pages: readPages(seenFiles) });
  let whole: PackagedSeen | undefined;
  return {
    source,
    resource,
    state,
    seenChange,
    get clearSeen(): StateChange['clearSeen'] {
      return (whole ??= joinPages(seenChange())).clearSeen;
    },
    get addSeen(): readonly SeenEntry[] {
      return (whole ??= joinPages(seenChange())).addSeen;
    },
  };
}
