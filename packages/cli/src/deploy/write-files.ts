// Each file starts with a checksum of its body, by which a later run tells its own work from the user's.
import { errorMessage, PipelineError } from '@millrace/core';
import { createHash } from 'node:crypto';
import { lstatSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { usageError } from '../errors.js';

function renderHeader(body: string): string {
  const checksum = createHash('sha256').update(body).digest('hex').slice(0, 12);
  return `# Written by "millrace deploy kubernetes", which replaces it unless you edit it. Checksum ${checksum}\n`;
}

function isUserWork(path: string): boolean {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found?.isFile()) return found !== undefined;
  // Git may have changed the line ends.
  const text = readFileSync(path, 'utf8').replaceAll('\r\n', '\n');
  const body = text.slice(text.indexOf('\n') + 1);
  return !text.startsWith(renderHeader(body));
}

/** Writes the files, or none of them if one would replace the user's work. */
export function writeFiles(files: ReadonlyMap<string, string>, force: boolean): void {
  try {
    const userFiles = force ? [] : [...files.keys()].filter(isUserWork);
    if (userFiles.length > 0) {
      const keepOption = userFiles.some((path) => path.endsWith('.yaml'))
        ? '--output with another folder'
        : '--no-dockerfile';
      throw usageError(
        `Nothing was written, since that would replace your own work in ${userFiles.join(', ')}. ` +
          `Give ${keepOption} to keep it, or --force to replace it.`,
      );
    }
    for (const path of files.keys()) mkdirSync(dirname(path), { recursive: true });
    for (const [path, body] of files) {
      // A link is replaced, not followed.
      rmSync(path, { force: true });
      writeFileSync(path, renderHeader(body) + body);
    }
  } catch (cause) {
    if (cause instanceof PipelineError) throw cause;
    throw usageError(
      `Cannot write the files: ${errorMessage(cause)}. Check that this folder and --output can be written.`,
      cause,
    );
  }
}
