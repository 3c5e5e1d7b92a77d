import { PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';

const UNFINISHED_PREFIX = '.mr-unfinished-';

/** Gives the name back, unless it could leave the store's folder or mean two things there. */
export function checkName(name: string): string {
  const isBad =
    typeof name !== 'string' ||
    name.includes('\0') ||
    name.split('/').includes('') ||
    name.split(/[/\\]/).some((step) => step === '.' || step === '..');
  if (!isBad) return name;
  throw new PipelineError(
    'INVALID_OPTION',
    `${JSON.stringify(name)} cannot name a file. Give a path below "bucketUrl", with no empty, "." or ".." step.`,
  );
}

/** Checks a folder's name, and gives it as `''` or ending in `/`. */
export const checkFolder = (folder: string): string =>
  folder === '' ? '' : `${checkName(folder.replace(/\/$/, ''))}/`;

/** The folder that holds a name: `''`, or ending in `/`. */
export const parentFolder = (name: string): string => name.slice(0, name.lastIndexOf('/') + 1);

/** The name under which a file system keeps a file until it is whole. It is hidden, so globs do not match it. */
export const unfinishedName = (id: string = randomUUID()): string => UNFINISHED_PREFIX + id;

/** Whether `filesIn` found the file of a write that is under way or was killed. */
export const isUnfinished = (name: string): boolean => name.startsWith(UNFINISHED_PREFIX, parentFolder(name).length);

/** Escapes a path for use in a URL. */
export const encodePath = (path: string): string => encodeURI(path).replace(/[#?]/g, encodeURIComponent);
