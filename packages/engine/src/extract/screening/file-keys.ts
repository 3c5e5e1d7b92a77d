// Tells a file that is not of its feed where code comes after the reader. That code may rename the keys, so a file is
// compared with the files of earlier loads, and not with the table.
import { PipelineError, type FileServices } from '@millrace/core';
import { crc32 } from 'node:zlib';

/** Each key has a note of its own, so that the shards of a run may see different ones. */
const NOTE_PREFIX = 'file key ';
/** More keys than this are taken for data, which need not come again. */
const MAX_NOTED_KEYS = 2000;
/** JSON files give their keys row by row, and the first rows are enough. */
const MAX_KEYS_PER_FILE = 2000;
const MAX_LISTED_KEYS = 3;

/** A key may itself be a value that is to be masked, so only a short hash is stored. It ignores case and separators. */
function toNoteName(key: string): string {
  const letters = key.normalize('NFC').replace(/[^\p{L}\p{N}]/gu, '');
  return NOTE_PREFIX + crc32(letters.toLowerCase()).toString(36);
}

function strangeFileError(file: string, keys: Iterable<string>): PipelineError {
  const examples = [...keys].slice(0, MAX_LISTED_KEYS).map((key) => JSON.stringify(key));
  return new PipelineError(
    'FILE_UNREADABLE',
    `${file} has none of the columns of the files that were loaded before. It has ${examples.join(', ')}. ` +
      'If it is the wrong file, remove it, or leave it out of "fileGlob". If it is a new kind of file, ' +
      'give it a resource of its own, or run with refresh: true.',
  );
}

/** Makes the check of `FileServices.checkKeysBeforeCode`. It keeps the files' keys in the resource's notes. */
export function createEarlierFilesCheck(notes: Map<string, string>): FileServices['checkKeysBeforeCode'] {
  let notedCount = [...notes.keys()].filter((name) => name.startsWith(NOTE_PREFIX)).length;
  const hasEarlierFiles = notedCount > 0;
  return (file, keys, mayBeData) => {
    if (notedCount >= MAX_NOTED_KEYS) return;
    const distinct = new Set<string>();
    let count = 0;
    let isKnown = !hasEarlierFiles;
    for (const key of keys) {
      isKnown ||= !distinct.has(key) && notes.has(toNoteName(key));
      if (count++ < MAX_KEYS_PER_FILE) distinct.add(key);
      else if (isKnown) break;
    }
    if (!isKnown && distinct.size > 0) throw strangeFileError(file, distinct);
    for (const key of distinct) {
      const name = toNoteName(key);
      if (notes.has(name) || mayBeData(key)) continue;
      notes.set(name, '');
      notedCount++;
    }
  };
}
