import { PipelineError } from '@millrace/core';
import picomatch from 'picomatch';

/** A pattern for names, with what it tells about where to look. */
export interface FileGlob {
  /** The folders that every match lies below: empty, or ending in `/`. */
  readonly prefix: string;
  matches(name: string): boolean;
  /** False when nothing below this folder can match. */
  mayMatchBelow(folder: string): boolean;
  /** How every match in this folder or below it goes on. The folder is `''` or ends in `/`. */
  literalPrefixIn(folder: string): string;
  /** False when the folders below this one are all wanted, hidden ones aside, so that nothing is gained by looking at them one by one. */
  filtersFoldersIn(folder: string): boolean;
}

/** Every file below a folder, hidden ones too. */
export function everythingIn(folder: string): FileGlob {
  return {
    prefix: folder,
    matches: () => true,
    mayMatchBelow: () => true,
    literalPrefixIn: () => '',
    filtersFoldersIn: () => false,
  };
}

const SPECIAL = /[*?[{\\]/;
const OPTIONS = { nonegate: true, noextglob: true, posix: true, flags: 's' };

// macOS and other systems store an accented letter in different ways.
function matcher(pattern: string): (name: string) => boolean {
  // These are ordinary in file names, as in `report (1).csv`, but picomatch gives them a meaning.
  const plain = pattern
    .normalize()
    .replace(/\\.|\[[^\]]*\]|[()|"+]/g, (token) => (token.length === 1 ? `[${token}]` : token));
  const isMatch = picomatch(plain, OPTIONS);
  return (name) => name === pattern || isMatch(name.normalize());
}

/** It stops at a letter that can be stored in two ways. */
function stemOf(pattern: string): string {
  const letters = Array.from(pattern.normalize());
  return letters
    .slice(0, letters.findIndex((letter) => SPECIAL.test(letter) || letter.normalize('NFD') !== letter) >>> 0)
    .join('');
}

export function compileGlob(given: string): FileGlob {
  const pattern = given.replace(/^(?:\.\/)+/, '');
  const steps = pattern.split('/');
  if (steps.some((step) => step === '' || step === '..')) {
    const advice = 'Put the folder in "bucketUrl", and in "fileGlob" a pattern for files below it, such as "**/*.csv".';
    throw new PipelineError(
      'INVALID_OPTION',
      `"fileGlob" cannot start or end with "/" or hold "..", as "${given}" does. ${advice}`,
    );
  }
  // picomatch would take {1..12} for [1-12], and so leave out all files but two.
  if (/\{(?:\d{2,}\.\.\d|\d\.\.\d{2})/.test(pattern)) {
    throw new PipelineError(
      'INVALID_OPTION',
      `"fileGlob" cannot hold a range of numbers, as "${given}" does. List them, as in {08,09,10}, or write {0[89],1[0-2]}.`,
    );
  }
  const folders = steps.slice(0, -1);
  const before = (stop: RegExp): string[] => folders.slice(0, folders.findIndex((step) => stop.test(step)) >>> 0);
  // From `**`, or from braces that span folders, a step no longer stands for one level.
  const levels = before(/\*\*|\{[^}]*$/).map(matcher);
  const depth = pattern.includes('**') ? Infinity : folders.length;
  const wantsHidden = /(?:^|[/{,])\./.test(pattern);
  const depthOf = (folder: string): number => folder.split('/').length - 1;
  return {
    prefix: before(SPECIAL)
      .map((step) => `${step}/`)
      .join(''),
    // To picomatch, `logs/**` would also match a file named `logs`.
    matches: matcher(pattern.replace(/(?:\/\*\*)+$/, '/**/*')),
    mayMatchBelow(folder) {
      const names = folder.split('/');
      return (
        names.length <= depth &&
        names.every((name, level) => levels[level]?.(name) ?? (wantsHidden || !name.startsWith('.')))
      );
    },
    literalPrefixIn: (folder) =>
      depthOf(folder) > levels.length ? '' : stemOf(steps.slice(depthOf(folder)).join('/')),
    filtersFoldersIn: (folder) => depth !== Infinity || depthOf(folder) < levels.length,
  };
}
