import { PipelineError } from '@millrace/core';
import picomatch from 'picomatch';

/** A pattern for names, with what it tells about where to look. */
export interface Glob {
  /** The folders that every match lies below: empty, or ending in `/`. */
  readonly prefix: string;
  matches(name: string): boolean;
  /** False when nothing below this folder can match. */
  reaches(folder: string): boolean;
}

const OPTIONS = { nonegate: true, noextglob: true, posix: true, flags: 's' };

// macOS and other systems store an accented letter in different ways.
function matcher(pattern: string): (name: string) => boolean {
  // These are ordinary in file names, as in `report (1).csv`, but picomatch gives them a meaning.
  const plain = pattern.normalize().replace(/\\.|\[[^\]]*\]|[()|"+]/g, (token) => (token.length === 1 ? `[${token}]` : token));
  const isMatch = picomatch(plain, OPTIONS);
  return (name) => name === pattern || isMatch(name.normalize());
}

export function compileGlob(given: string): Glob {
  const pattern = given.replace(/^(?:\.\/)+/, '');
  const steps = pattern.split('/');
  if (steps.some((step) => step === '' || step === '..')) {
    const cure = 'Put the folder in "bucketUrl", and in "fileGlob" a pattern for files below it, such as "**/*.csv".';
    throw new PipelineError('INVALID_OPTION', `"fileGlob" cannot start or end with "/" or hold "..", as "${given}" does. ${cure}`);
  }
  const folders = steps.slice(0, -1);
  const before = (stop: RegExp): string[] => folders.slice(0, folders.findIndex((step) => stop.test(step)) >>> 0);
  // From `**`, or from braces that span folders, a step no longer stands for one level.
  const levels = before(/\*\*|\{[^}]*$/).map(matcher);
  const depth = pattern.includes('**') ? Infinity : folders.length;
  const wantsHidden = /(?:^|[/{,])\./.test(pattern);
  return {
    prefix: before(/[*?[{\\]/).map((step) => `${step}/`).join(''),
    matches: matcher(pattern),
    reaches(folder) {
      const names = folder.split('/');
      return names.length <= depth && names.every((name, level) => levels[level]?.(name) ?? (wantsHidden || !name.startsWith('.')));
    },
  };
}
