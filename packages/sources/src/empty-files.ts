// A failed export leaves an empty file, but so does a day without data.
import type { InternalReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { EmptyFileOptions } from './reader-options.js';
import { getListedUrl } from './zip-members.js';

/** Takes a file that has not even a header. `place` names it, or its empty sheet. */
export type EmptyFileHandler = (file: FileItem, place: string) => void;

/** The handler throws where stored rows would vanish, and otherwise warns of the first such file. */
export function handleEmptyFiles({ emptyFiles }: EmptyFileOptions, context: InternalReadContext): EmptyFileHandler {
  let hasWarned = false;
  return (file, place) => {
    if (emptyFiles === 'noRows') return;
    context.files.checkEmptyFile(place, getListedUrl(file));
    if (!hasWarned) context.report.warn(`${place} is empty, so it gave no rows. Other empty files are not listed.`);
    hasWarned = true;
  };
}
