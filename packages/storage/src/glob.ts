import { PipelineError } from '@millrace/core';
import picomatch from 'picomatch';

/** A pattern for names, with what it tells about where to look. */
export interface FileGlob {
  /** The folders that every match lies below: empty, or ending in `/`. */
  readonly prefix: string;
  matches(name: string): boolean;
  /** False when nothing below this folder can match. */
  mayMatchBelow(folder: string): boolean;
  /** The literal text that follows this folder in every match below it. The folder is `''` or ends in `/`. */
  literalPrefixIn(folder: string): string;
  /** False when all the subfolders of this one are wanted, hidden ones aside, so that a flat listing wastes nothing. */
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

const WILDCARD = /[*?[{\\]/;
/** From `**`, or from braces that span folders, a segment no longer stands for one level. */
const SPANS_LEVELS = /\*\*|\{[^}]*$/;
const PICOMATCH_OPTIONS = { nonegate: true, noextglob: true, posix: true, flags: 's' };

/** The items before the first that stops. */
function takeUntil(items: readonly string[], stops: (item: string) => boolean): readonly string[] {
  const end = items.findIndex(stops);
  return end === -1 ? items : items.slice(0, end);
}

/** Both sides are normalized, since macOS and other systems store an accented letter in different ways. */
function compileMatcher(pattern: string): (name: string) => boolean {
  // The signs ()|"+ are ordinary in file names, as in `report (1).csv`, but picomatch gives them a meaning.
  const escaped = pattern
    .normalize()
    .replace(/\\.|\[[^\]]*\]|[()|"+]/g, (token) => (token.length === 1 ? `[${token}]` : token));
  const isMatch = picomatch(escaped, PICOMATCH_OPTIONS);
  return (name) => name === pattern || isMatch(name.normalize());
}

/** The start of a pattern, up to a wildcard or a letter that can be stored in two ways. */
function findLiteralPrefix(pattern: string): string {
  const letters = Array.from(pattern.normalize());
  return takeUntil(letters, (letter) => WILDCARD.test(letter) || letter.normalize('NFD') !== letter).join('');
}

function checkPattern(given: string, segments: readonly string[]): void {
  if (segments.some((segment) => segment === '' || segment === '..')) {
    throw new PipelineError(
      'INVALID_OPTION',
      `"fileGlob" cannot start or end with "/" or hold "..", as "${given}" does. ` +
        'Put the folder in "bucketUrl", and in "fileGlob" a pattern for files below it, such as "**/*.csv".',
    );
  }
  // picomatch would take {1..12} for [1-12], and so leave out all files but two.
  if (/\{(?:\d{2,}\.\.\d|\d\.\.\d{2})/.test(given)) {
    throw new PipelineError(
      'INVALID_OPTION',
      `"fileGlob" cannot hold a range of numbers, as "${given}" does. ` +
        'List them, as in {08,09,10}, or write {0[89],1[0-2]}.',
    );
  }
}

const countLevels = (folder: string): number => folder.split('/').length - 1;

export function compileGlob(given: string): FileGlob {
  const pattern = given.replace(/^(?:\.\/)+/, '');
  const segments = pattern.split('/');
  checkPattern(given, segments);
  const folders = segments.slice(0, -1);
  const literalFolders = takeUntil(folders, (segment) => WILDCARD.test(segment));
  const levelMatchers = takeUntil(folders, (segment) => SPANS_LEVELS.test(segment)).map(compileMatcher);
  const maxDepth = pattern.includes('**') ? Infinity : folders.length;
  const wantsHidden = /(?:^|[/{,])\./.test(pattern);

  function mayMatchAtLevel(name: string, level: number): boolean {
    const matches = levelMatchers[level];
    return matches ? matches(name) : wantsHidden || !name.startsWith('.');
  }

  return {
    prefix: literalFolders.map((segment) => `${segment}/`).join(''),
    // To picomatch, `logs/**` would also match a file named `logs`.
    matches: compileMatcher(pattern.replace(/(?:\/\*\*)+$/, '/**/*')),
    mayMatchBelow(folder) {
      const names = folder.split('/');
      return names.length <= maxDepth && names.every(mayMatchAtLevel);
    },
    literalPrefixIn(folder) {
      const level = countLevels(folder);
      return level > levelMatchers.length ? '' : findLiteralPrefix(segments.slice(level).join('/'));
    },
    filtersFoldersIn: (folder) => maxDepth !== Infinity || countLevels(folder) < levelMatchers.length,
  };
}
