import { errorMessage, PipelineError } from '@millrace/core';
import { lstatSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, sep } from 'node:path';
import { usageError } from './errors.js';

/** Finds what is in the way of a new file: one of its name, or something other than a folder along its path. */
function findObstacle(folder: string, path: string): string | undefined {
  let reached = '';
  for (const step of path.split(sep)) {
    reached = join(reached, step);
    const location = join(folder, reached);
    if (!lstatSync(location, { throwIfNoEntry: false })) return undefined;
    if (!statSync(location, { throwIfNoEntry: false })?.isDirectory()) return reached;
  }
  return path;
}

/** Writes the files into `folder`, or none of them if any would replace something. */
export function writeProject(folder: string, files: ReadonlyMap<string, Buffer | string>): void {
  try {
    mkdirSync(folder, { recursive: true });
    const taken = new Set([...files.keys()].flatMap((path) => findObstacle(folder, path) ?? []));
    if (taken.size > 0) {
      const names = [...taken].sort().join(', ');
      throw usageError(`${folder} already has ${names}. Nothing was written. Name a new folder after the template.`);
    }
    for (const [path, content] of files) {
      mkdirSync(dirname(join(folder, path)), { recursive: true });
      writeFileSync(join(folder, path), content, { flag: 'wx' });
    }
  } catch (cause) {
    if (cause instanceof PipelineError) throw cause;
    throw usageError(
      `Cannot write a project in ${folder} (${errorMessage(cause)}). Name a folder that you can write to.`,
      cause,
    );
  }
}
