// Tells a file that is not of its feed where the table's columns cannot: code after the reader may rename the keys, or
// the keys may be data. A file is then compared with the files of earlier loads.
import { PipelineError, type FileServices } from '@millrace/core';
import { crc32 } from 'node:zlib';

/** Each key has a note of its own, so that the shards of a run may see different ones. */
const NOTE_PREFIX = 'file key ';
/** Past this many notes, only a file with no noted key adds more, and only a few. */
const AMPLE_NOTES = 2000;
const NOTES_PER_LATER_FILE = 8;
/** It takes a thousand files that share no key to reach this, so the feed's files are not expected to. */
const MAX_NOTES = 10_000;
/** JSON files give their keys row by row, and the first rows are enough. */
const MAX_KEYS_PER_FILE = 2000;
const MAX_SHAPED_KEYS = 20;
const MAX_LISTED_KEYS = 3;

export const UNRELATED_FILE_ADVICE: string =
  'If it is the wrong file, remove it, or leave it out of "fileGlob". If all the columns have changed, run with ' +
  "refresh: true. If files of any kind are to load, give the reader unrelatedFiles: 'load'.";

/** A key may itself be a value that is to be masked, so only a short hash is stored. */
const toNoteName = (text: string): string => NOTE_PREFIX + crc32(text).toString(36);

/** It ignores case and separators. */
function toKeyNote(key: string): string {
  const letters = key.normalize('NFC').replace(/[^\p{L}\p{N}]/gu, '');
  return toNoteName(letters.toLowerCase());
}

const ANY_ID_SHAPE = '<id>';

/** What a key that may be data has in common with others of its kind, as `u1` has with `u2`. A name has no shape. */
function findShape(key: string): string | undefined {
  if (/^[^@]+@[^@]+\.[^@]+$/.test(key)) return '<address>';
  if (!/\d/.test(key)) return undefined;
  const prefix = /^(\D*)\d\P{L}*$/u.exec(key)?.[1];
  // Capitals before a number, as in `AB12`, are part of a code.
  return prefix === undefined || /^[A-Z]+\W?$/.test(prefix) ? ANY_ID_SHAPE : `${prefix.toLowerCase()}<number>`;
}

/** The shapes of a file's keys, if most of them have one. */
function listShapes(keys: readonly string[]): string[] {
  const shapes = keys.flatMap((key) => findShape(key) ?? []);
  return shapes.length * 2 >= keys.length ? [...new Set(shapes)] : [];
}

/** A random id may happen to end with its only digits. */
function isShapeNoted(shape: string, notes: ReadonlyMap<string, string>): boolean {
  return notes.has(toNoteName(shape)) || (shape.endsWith('<number>') && notes.has(toNoteName(ANY_ID_SHAPE)));
}

const countNotes = (notes: ReadonlyMap<string, string>): number =>
  [...notes.keys()].filter((name) => name.startsWith(NOTE_PREFIX)).length;

function unrelatedFileError(file: string, keys: readonly string[]): PipelineError {
  const examples = keys.slice(0, MAX_LISTED_KEYS).map((key) => JSON.stringify(key));
  const problem = `${file} has none of the columns of the files that were loaded before. It has ${examples.join(', ')}.`;
  return new PipelineError('FILE_UNREADABLE', `${problem} ${UNRELATED_FILE_ADVICE}`);
}

/** Makes the check of `FileServices.checkKeysBeforeCode`. It keeps the files' keys in the resource's notes. */
export function createEarlierFilesCheck(notes: Map<string, string>): FileServices['checkKeysBeforeCode'] {
  let notedCount = countNotes(notes);
  const hasEarlierFiles = notedCount > 0;
  return (file, keys, { mayBeData, refuses }) => {
    if (notedCount >= MAX_NOTES) return;
    const distinct = new Set<string>();
    let count = 0;
    let hasNotedKey = false;
    for (const key of keys) {
      hasNotedKey ||= !distinct.has(key) && notes.has(toKeyNote(key));
      if (count++ < MAX_KEYS_PER_FILE) distinct.add(key);
      else if (hasNotedKey || !hasEarlierFiles) break;
    }
    const own = [...distinct];
    const shapes = mayBeData ? listShapes(own) : [];
    const isKnown = hasNotedKey || shapes.some((shape) => isShapeNoted(shape, notes));
    if (refuses && hasEarlierFiles && !isKnown && own.length > 0) throw unrelatedFileError(file, own);

    const names = shapes.length > 0 ? own.filter((key) => !findShape(key)) : own;
    const unnoted = [...shapes.map(toNoteName), ...names.map(toKeyNote)].filter((name) => !notes.has(name));
    const room = Math.max(AMPLE_NOTES - notedCount, isKnown ? 0 : NOTES_PER_LATER_FILE);
    for (const name of unnoted.slice(0, room)) {
      notes.set(name, '');
      notedCount++;
    }
  };
}

/** Makes the check for a table that has no keys of the files: a new one, or one of objects that are keyed by data. */
export function createKeyedFilesCheck(
  notes: Map<string, string>,
  storedKeys: ReadonlySet<string>,
): FileServices['checkKeys'] {
  const hasEarlierFiles = storedKeys.size > 0 && countNotes(notes) > 0;
  return (file, keys) => {
    const first: string[] = [];
    for (const key of keys) {
      // Most files start with a name, and then leave no note.
      if (!hasEarlierFiles && first.length === 0 && !findShape(key)) return;
      if (first.push(key) === MAX_SHAPED_KEYS) break;
    }
    const shapes = listShapes(first);
    const hasKnownKey = first.some((key) => storedKeys.has(key) || notes.has(toKeyNote(key)));
    const isKnown = hasKnownKey || shapes.some((shape) => isShapeNoted(shape, notes));
    if (hasEarlierFiles && !isKnown && first.length > 0) throw unrelatedFileError(file, first);
    if (notes.size < AMPLE_NOTES) for (const shape of shapes) notes.set(toNoteName(shape), '');
  };
}
