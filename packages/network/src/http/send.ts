// Sends a request and reads its whole response, within a time limit and a size limit.
import { errorMessage, PipelineError, redact, systemErrorCode } from '@millrace/core';
import type { IncomingMessage } from 'node:http';
import { pipeline, type Readable } from 'node:stream';
import { isSuccessStatus, isTransientSocketError } from '../retry/transient.js';
import { openRequest, type HttpRequest } from './open.js';

export interface HttpLimits {
  /** From connecting to the body's last byte. */
  readonly timeoutMs: number;
  /** Counts decompressed bytes. */
  readonly maxBodyBytes: number;
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: Headers;
  /** The decompressed body. Unless the status is a success, it may be only the start. */
  readonly bytes: Uint8Array;
}

/** No whole response arrived. The message is the reason alone, such as `socket hang up`, and holds no secret. */
export class NoResponseError extends Error {
  readonly isTimeout: boolean;
  /** False if there never was a connection, so that the server cannot have acted on the request. */
  readonly mayHaveArrived: boolean;

  constructor(reason: string, facts: { isTimeout: boolean; mayHaveArrived: boolean; cause?: unknown }) {
    super(redact(reason), { cause: facts.cause });
    this.isTimeout = facts.isTimeout;
    this.mayHaveArrived = facts.mayHaveArrived;
  }

  get isTransient(): boolean {
    return this.isTimeout || isTransientSocketError(this.cause);
  }
}

/** A successful response had more than `maxBodyBytes`. */
export class BodyTooLargeError extends Error {}

/** An error's body is only quoted, so reading stops after this much. */
const MAX_ERROR_BODY_BYTES = 64 * 2 ** 10;

async function decompress(response: IncomingMessage): Promise<Readable> {
  const encoding = response.headers['content-encoding']?.toLowerCase() ?? '';
  if (!['gzip', 'x-gzip', 'deflate', 'br'].includes(encoding)) return response;
  const { constants, createBrotliDecompress, createUnzip } = await import('node:zlib');
  // These flush modes accept an empty body, which a response to HEAD has in spite of its Content-Encoding.
  const decoder =
    encoding === 'br'
      ? createBrotliDecompress({ finishFlush: constants.BROTLI_OPERATION_FLUSH })
      : createUnzip({ finishFlush: constants.Z_SYNC_FLUSH });
  // An error of either stream reaches whoever reads the decoder.
  return pipeline(response, decoder, () => {});
}

async function readResponse(response: IncomingMessage, maxBodyBytes: number): Promise<HttpResponse> {
  const { statusCode: status = 0 } = response;
  const isSuccess = isSuccessStatus(status);
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of (await decompress(response)) as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    size += chunk.length;
    if (!isSuccess && size > MAX_ERROR_BODY_BYTES) break;
    if (isSuccess && size > maxBodyBytes) throw new BodyTooLargeError(`the body has more than ${maxBodyBytes} bytes`);
  }

  const headers = new Headers();
  for (const [name, values = []] of Object.entries(response.headersDistinct)) {
    for (const value of values) headers.append(name, value);
  }
  return { status, headers, bytes: Buffer.concat(chunks, size) };
}

/**
 * Resolves to the response, whatever its status, and follows no redirect. Rejects with a `NoResponseError`, a
 * `BodyTooLargeError` or the signal's reason.
 */
export async function sendRequest(
  request: HttpRequest,
  { timeoutMs, maxBodyBytes }: HttpLimits,
  signal?: AbortSignal,
): Promise<HttpResponse> {
  signal?.throwIfAborted();
  const controller = new AbortController();
  const stop = (): void => controller.abort();
  const timer = setTimeout(stop, timeoutMs);
  signal?.addEventListener('abort', stop);

  let mayHaveArrived = false;
  const onConnect = (): void => {
    mayHaveArrived = true;
  };
  try {
    const headers = { 'accept-encoding': 'gzip, br', ...request.headers };
    const incoming = await openRequest({ ...request, headers }, controller.signal, onConnect);
    const response = await readResponse(incoming, maxBodyBytes);
    // A body with no stated length ends when its connection closes, so one that we cut short would look whole.
    controller.signal.throwIfAborted();
    return response;
  } catch (error) {
    signal?.throwIfAborted();
    if (error instanceof BodyTooLargeError || error instanceof PipelineError) throw error;
    if (controller.signal.aborted) {
      throw new NoResponseError(`no whole answer within ${timeoutMs / 1000} s`, { isTimeout: true, mayHaveArrived });
    }
    // A failure at each of a host's addresses gives an error with a code and no message.
    const reason = errorMessage(error) || (systemErrorCode(error) ?? 'no reason given');
    throw new NoResponseError(reason, { isTimeout: false, mayHaveArrived, cause: error });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', stop);
  }
}
