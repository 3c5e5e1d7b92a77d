// Each file starts with a checksum of its rest, by which a later run tells its own work from the user's.
import { errorMessage, PipelineError } from '@millrace/core';
import { createHash } from 'node:crypto';
import { lstatSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';

const headerOf = (body: string): string =>
  `# Written by "millrace deploy kubernetes", which replaces it unless you edit it. Checksum ${createHash('sha256').update(body).digest('hex').slice(0, 12)}\n`;

function isUsers(path: string): boolean {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found?.isFile()) return found !== undefined;
  // Git may have changed the line ends.
  const text = readFileSync(path, 'utf8').replaceAll('\r\n', '\n');
  return !text.startsWith(headerOf(text.slice(text.indexOf('\n') + 1)));
}

/** Writes the files, or none of them if one would replace the user's work. */
export function writeFiles(files: ReadonlyMap<string, string>, force: boolean): void {
  try {
    const kept = force ? [] : [...files.keys()].filter(isUsers);
    if (kept.length > 0) {
      const keep = kept.some((path) => path.endsWith('.yaml')) ? '--output with another folder' : '--no-dockerfile';
      throw new PipelineError(
        'INVALID_OPTION',
        `Nothing was written, since that would replace your own work in ${kept.join(', ')}. Give ${keep} to keep it, or --force to replace it.`,
      );
    }
    for (const path of files.keys()) mkdirSync(dirname(path), { recursive: true });
    for (const [path, body] of files) {
      // A link is replaced, not followed.
      rmSync(path, { force: true });
      writeFileSync(path, headerOf(body) + body);
    }
  } catch (cause) {
    if (cause instanceof PipelineError) throw cause;
    throw new PipelineError(
      'INVALID_OPTION',
      `Cannot write the files: ${errorMessage(cause)}. Check that this folder and --output can be written.`,
      { cause },
    );
  }
}
