// One request and its answer, within a time and a size limit.
import {
  formatBytes,
  errorMessage,
  parseJson,
  PipelineError,
  systemErrorCode,
  type LongFraction,
} from '@millrace/core';
import { Scope } from '@millrace/streams';
import { exactJson } from './json.js';
import { excerptOf, failure, type Request } from './request.js';

export interface Limits {
  readonly timeoutMs: number;
  readonly maxBodyBytes: number;
}

export interface Answer {
  /** The request that got it, after any redirects. */
  readonly request: Request;
  readonly status: number;
  readonly headers: Headers;
  /** Only the start, unless the status is a success. */
  readonly bytes: Uint8Array;
}

export interface NoAnswer {
  readonly request: Request;
  readonly problem: string;
  readonly cause: unknown;
  readonly isPassing: boolean;
  readonly mayHaveArrived: boolean;
}

export interface Credentials {
  readonly url: URL;
  readonly headers: Headers;
}

const ERROR_BODY_BYTES = 16 << 10;
const NEVER_CONNECTED = /^(?:ECONNREFUSED|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$/;
const CUT_OFF =
  /^(?:ECONNRESET|ECONNABORTED|EPIPE|ETIMEDOUT|E(?:NET|HOST)UNREACH|UND_ERR_(?:SOCKET|\w+_TIMEOUT|RES_CONTENT_LENGTH_MISMATCH))$/;

export const isSuccess = ({ status }: { status: number }): boolean => status >= 200 && status < 300;

export const textOfBody = (body: unknown): string | undefined =>
  body === undefined || typeof body === 'string'
    ? body
    : body instanceof URLSearchParams
      ? body.toString()
      : exactJson(body);

async function bytesOf(response: Response, request: Request, maxBodyBytes: number): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    chunks.push(chunk);
    size += chunk.length;
    if (!response.ok && size > ERROR_BODY_BYTES) break;
    if (response.ok && size > maxBodyBytes) {
      throw failure(
        'LIMIT_EXCEEDED',
        request,
        `gave a body of more than ${formatBytes(maxBodyBytes)}. Ask for smaller pages, or raise "maxBodyBytes".`,
      );
    }
  }
  return Buffer.concat(chunks, size);
}

/** Sends the request to `url` with `headers`, which may hold credentials. Messages name only the request's own URL. */
export async function exchange(
  request: Request,
  { url, headers }: Credentials,
  limits: Limits,
  signal: AbortSignal,
): Promise<Answer | NoAnswer> {
  const { method } = request;
  const body = textOfBody(request.body);
  if (!headers.has('accept')) headers.set('accept', 'application/json');
  if (body !== undefined && !headers.has('content-type')) {
    headers.set(
      'content-type',
      request.body instanceof URLSearchParams ? 'application/x-www-form-urlencoded' : 'application/json',
    );
  }
  const scope = new Scope(signal);
  const timer = setTimeout(() => scope.close(), limits.timeoutMs);
  try {
    // fetch would follow a redirect to another origin with every header but Authorization.
    const response = await fetch(url, { method, headers, body, redirect: 'manual', signal: scope.signal });
    return {
      request,
      status: response.status,
      headers: response.headers,
      bytes: await bytesOf(response, request, limits.maxBodyBytes),
    };
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof PipelineError) throw error;
    if (scope.signal.aborted) {
      return {
        request,
        problem: `gave no whole answer within the "timeout" of ${limits.timeoutMs / 1000} s`,
        cause: undefined,
        isPassing: true,
        mayHaveArrived: true,
      };
    }
    const cause = (error instanceof Error && error.cause) || error;
    const code = systemErrorCode(cause) ?? '';
    const mayHaveArrived = !NEVER_CONNECTED.test(code);
    return {
      request,
      problem: `failed (${errorMessage(cause) || code})`,
      cause,
      isPassing: !mayHaveArrived || CUT_OFF.test(code),
      mayHaveArrived,
    };
  } finally {
    clearTimeout(timer);
    scope.detach();
  }
}

/** A sentence that quotes the start of the body, after a space, or nothing. */
export function quoteOf({ bytes }: Answer): string {
  const excerpt = excerptOf(new TextDecoder().decode(bytes.subarray(0, ERROR_BODY_BYTES)));
  return excerpt && ` The response: ${excerpt}`;
}

export function bodyOf(answer: Answer, onLongFraction?: (fraction: LongFraction) => unknown): unknown {
  if (!isSuccess(answer) || answer.bytes.length === 0) return undefined;
  try {
    return parseJson(new TextDecoder('utf-8', { fatal: true }).decode(answer.bytes), onLongFraction);
  } catch (error) {
    // Not as a cause: a syntax error quotes a few characters, which may be part of a secret.
    const problem =
      error instanceof SyntaxError
        ? 'is not valid JSON'
        : error instanceof RangeError
          ? 'nests too deeply'
          : 'is not UTF-8';
    const type = answer.headers.get('content-type') ?? 'no content type';
    throw failure(
      'SOURCE_FAILED',
      answer.request,
      `gave ${answer.status} with a body that ${problem} (${type}). Check the path and the sign-in.${quoteOf(answer)}`,
    );
  }
}
