import { messageOf, PipelineError } from '@millrace/core';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { localStorage } from './local.js';
import type { Storage } from './storage.js';

function pathOfUrl(url: string): string {
  try {
    // A folder's name may hold these two, and a file URL has no use for a query or a fragment.
    return fileURLToPath(url.replace(/[#?]/g, encodeURIComponent));
  } catch (error) {
    throw new PipelineError('INVALID_OPTION', `"bucketUrl" is not a valid file URL (${messageOf(error)}). Write file:///absolute/path, or give a plain path.`);
  }
}

/** The storage at a path or URL. A relative path starts from the working directory. Nothing is read yet. */
export function openStorage(bucketUrl: string): Storage {
  const scheme = /^([a-z][a-z\d+.-]+):\/\//i.exec(bucketUrl)?.[1]?.toLowerCase();
  if (scheme === undefined) return localStorage(resolve(bucketUrl));
  if (scheme === 'file') return localStorage(resolve(pathOfUrl(bucketUrl)));
  // Only the scheme is shown, since the rest may hold credentials.
  throw new PipelineError('INVALID_OPTION', `"bucketUrl" starts with ${scheme}://, which Millrace cannot read. Give a local path or a file:// URL.`);
}
