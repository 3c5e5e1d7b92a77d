// The second pass, for pieces that did not fit on disk together.
import { deriveContext, PipelineError, type InternalReadContext } from '@millrace/core';
import { streamFile, eachInParallel, batchBySize } from '../downloads.js';
import type { TempFiles } from '../temp-files.js';
import { cleanCopyOf } from './clean-copy.js';
import { isTemporary, segmentBytes, type CsvFile, type Piece } from './pieces.js';
import { segmentsOf, type Segment } from './segments.js';

function byFile(pieces: readonly Piece[]): Piece[][] {
  const runs: Piece[][] = [];
  for (const piece of pieces) {
    if (runs.at(-1)?.[0]!.file === piece.file) runs.at(-1)!.push(piece);
    else runs.push([piece]);
  }
  return runs;
}

/** Gives the pieces in order, as many at a time as fit on disk. Each lot is there until the next is asked for. */
export async function* refilled(
  pieces: readonly Piece[],
  temp: TempFiles,
  cut: { readonly encoding: string | undefined; readonly length: number },
  context: InternalReadContext,
): AsyncGenerator<readonly Piece[]> {
  // The pieces that are left come last, and the first ones need their room.
  for (const piece of pieces) temp.free(piece);
  // Bad rows were set aside by the first pass.
  const quietly = deriveContext(context, { report: { badRow: () => {} } });
  const lastOf = new Map(pieces.map((piece) => [piece.file, piece]));
  /** The files that have been read in part. */
  const open = new Map<CsvFile, AsyncGenerator<Segment>>();

  async function nextSegment(piece: Piece): Promise<Buffer> {
    const { file } = piece;
    const source = file.stamp?.path ?? ((signal: AbortSignal): AsyncIterable<Buffer> => streamFile(file.item, signal));
    const segments = open.get(file) ?? segmentsOf({ ...file, source }, cut.encoding, cut.length, context);
    open.set(file, segments);
    const next = await segments.next();
    const bytes = next.done
      ? undefined
      : piece.kind === 'copy'
        ? (await cleanCopyOf(file, next.value, quietly)).bytes
        : segmentBytes(next.value);
    const isLast = lastOf.get(file) === piece;
    if (bytes?.length !== piece.size || (isLast && !(await segments.next()).done)) {
      throw new PipelineError(
        'FILE_CHANGED',
        `${file.url} changed while it was read. Run again once nothing is writing to it.`,
      );
    }
    if (isLast) open.delete(file);
    return bytes;
  }

  async function fill(run: readonly Piece[], signal: AbortSignal): Promise<void> {
    for (const piece of run) {
      const { item } = piece.file;
      const bytes = piece.kind === 'download' ? undefined : await nextSegment(piece);
      await temp.fill(piece, item.url, () => (bytes ? [bytes] : streamFile(item, signal)));
    }
  }

  const limits = {
    maxItems: Infinity,
    maxBytes: (): Promise<number> => temp.capacity(),
    sizeOnDisk: (piece: Piece): number => (isTemporary(piece) ? piece.size : 0),
  };
  try {
    for await (const wave of batchBySize(pieces, limits)) {
      for await (const _filled of eachInParallel(byFile(wave.filter(isTemporary)), context, fill));
      yield wave;
      for (const piece of wave) temp.free(piece);
    }
  } finally {
    for (const segments of open.values()) await segments.return(undefined);
  }
}
