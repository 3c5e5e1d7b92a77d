import { parseJson, type LongFraction, type PipelineError } from '@millrace/core';
import { excerpt, isSuccessStatus, type HttpResponse } from '@millrace/network';
import { requestError } from './errors.js';
import type { ApiRequest } from './request.js';

export interface ApiResponse extends HttpResponse {
  /** The request that got it, after any redirects. */
  readonly request: ApiRequest;
}

/** More than a message shows, so that a secret is still whole when it is redacted. */
const QUOTED_BYTES = 16 * 2 ** 10;

/** A sentence to append to a message, which quotes the start of the body. Empty if the body is. */
export function quoteBody({ bytes }: ApiResponse): string {
  const start = excerpt(new TextDecoder().decode(bytes.subarray(0, QUOTED_BYTES)));
  return start && ` The response: ${start}`;
}

/** The error for a successful response that does not hold what was expected. */
export function unexpectedResponse(response: ApiResponse, problem: string): PipelineError {
  return requestError('SOURCE_FAILED', response.request, problem + quoteBody(response));
}

function describeParseError(error: unknown): string {
  if (error instanceof SyntaxError) return 'is not valid JSON';
  return error instanceof RangeError ? 'nests too deeply' : 'is not UTF-8';
}

/** Undefined if the body is empty, or the status is no success. */
export function parseBody(response: ApiResponse, onLongFraction: (fraction: LongFraction) => unknown): unknown {
  const { status, headers, bytes } = response;
  if (!isSuccessStatus(status) || bytes.length === 0) return undefined;
  try {
    return parseJson(new TextDecoder('utf-8', { fatal: true }).decode(bytes), onLongFraction);
  } catch (error) {
    // The error is not kept as a cause: a syntax error quotes a few characters, which may be part of a secret.
    const type = headers.get('content-type') ?? 'no content type';
    throw unexpectedResponse(
      response,
      `gave ${status} with a body that ${describeParseError(error)} (${type}). Check the path and the sign-in.`,
    );
  }
}
