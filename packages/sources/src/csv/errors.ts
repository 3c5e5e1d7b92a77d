import { errorMessage, formatBytes, PipelineError, systemErrorCode, type ReadContext } from '@millrace/core';
import { CompressionError } from '../compression-error.js';

export function unreadableError(url: string, cause: unknown): PipelineError {
  const code = systemErrorCode(cause);
  if (code === 'ENOENT')
    return new PipelineError('FILE_CHANGED', `${url} was removed after it was listed. Run again.`, { cause });
  const problem =
    cause instanceof CompressionError
      ? `is not a whole ${cause.compression} file (${cause.message}). Replace it with a complete copy.`
      : `cannot be read: ${errorMessage(cause)}`;
  return new PipelineError('FILE_UNREADABLE', `${url} ${problem}`, { cause });
}

export function encodingError(url: string, encoding: string | undefined, cause?: unknown): PipelineError {
  const advice =
    `Set the "encoding" option of readCsv() to the file's own, such as 'windows-1252' or 'utf-16le', ` +
    'or save the file as UTF-8 CSV.';
  return new PipelineError('FILE_UNREADABLE', `${url} is not ${encoding ?? 'UTF-8'} text. ${advice}`, { cause });
}

export function rowTooLongError(url: string, line: number, { settings }: ReadContext): PipelineError {
  const problem = `the row is longer than ${formatBytes(settings.maxRowBytes)}`;
  const advice = 'Look for a quote that is never closed, or raise maxRowBytes.';
  return new PipelineError('LIMIT_EXCEEDED', `${url}, line ${line}: ${problem}. ${advice}`);
}

/** This row cannot be set aside as other bad rows are, since the quote has swallowed all the rows after it. */
export function openQuoteError(url: string, line: number): PipelineError {
  const advice = 'The file may be cut short. If its quotes are ordinary characters, give readCsv() quote: false.';
  return new PipelineError('BAD_ROW', `${url}, line ${line}: a quote is never closed. ${advice}`);
}
