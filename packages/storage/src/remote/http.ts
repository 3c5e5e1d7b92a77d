// What the drivers that speak HTTP themselves have in common: reading ranges from a response, and its refusals.
import { parseRetryAfter } from '@millrace/network';
import type { IncomingMessage } from 'node:http';
import type { ByteRange } from '../storage.js';
import { classifyStatus, StoreError } from './errors.js';
import type { RequestAttempt } from './attempt.js';

/** The error for a response that is no success. Its body is discarded, since it may quote the request's secrets. */
export function toStoreError(response: IncomingMessage): StoreError {
  const { statusCode, statusMessage, headers } = response;
  response.destroy();
  const message = `HTTP ${statusCode} ${statusMessage}`.trim();
  return new StoreError(classifyStatus(statusCode), message, parseRetryAfter(headers));
}

/** Where the body starts in the file. A server may ignore a range, and send everything. */
function findBodyOffset({ statusCode, headers }: IncomingMessage): number {
  return statusCode === 206 ? Number(/^bytes (\d+)-/.exec(headers['content-range'] ?? '')?.[1]) : 0;
}

/** The part of the body that lies in this range of the file. */
export async function* readRange(
  response: IncomingMessage,
  { start, end }: ByteRange,
  attempt: RequestAttempt,
): AsyncGenerator<Uint8Array> {
  let offset = findBodyOffset(response);
  if (Number.isNaN(offset) || offset > start) throw new Error('the server sent other bytes than were asked for');
  for await (const chunk of response as AsyncIterable<Uint8Array>) {
    attempt.touch();
    const wanted = chunk.subarray(Math.max(0, start - offset), end - offset);
    offset += chunk.length;
    if (wanted.length > 0) yield wanted;
    if (offset > end) return;
  }
}
