import { PipelineError } from '@millrace/core';

export function unreadableFile(label: string, reason: string, cause?: unknown): PipelineError {
  const advice =
    'If it is cut short or damaged, copy or export it again; ' +
    'if it is another kind of file, leave it out of "fileGlob".';
  return new PipelineError('FILE_UNREADABLE', `${label} cannot be read as Parquet (${reason}). ${advice}`, { cause });
}

/** `problem` ends with its remedy and no full stop, since the message goes on to offer another. */
export function unreadableColumn(label: string, key: string, problem: string): PipelineError {
  return new PipelineError(
    'FILE_UNREADABLE',
    `${label}: the column "${key}" ${problem}, or leave it out with "columns".`,
  );
}
