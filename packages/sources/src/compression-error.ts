import { errorMessage } from '@millrace/core';

export type Compression = 'gzip' | 'zstd';

/** Compressed data that is cut short or damaged. */
export class CompressionError extends Error {
  constructor(
    readonly compression: Compression,
    readonly isCutShort: boolean,
    cause: unknown,
  ) {
    super(errorMessage(cause), { cause });
  }
}
