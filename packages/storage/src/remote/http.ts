import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { pipeline } from 'node:stream/promises';
import type { ByteRange } from '../storage.js';
import { StoreError, troubleOfStatus } from './driver.js';
import type { Attempt } from './requests.js';

interface HttpRequest {
  readonly method?: string;
  readonly headers: OutgoingHttpHeaders;
  readonly body?: AsyncIterable<Uint8Array | string>;
}

/** Not `fetch`, which unzips a body by its Content-Encoding and so cannot give the stored bytes, nor resume them. */
export async function exchange(
  url: URL,
  { method, headers, body }: HttpRequest,
  attempt: Attempt,
): Promise<IncomingMessage> {
  const { request } = await (url.protocol === 'https:' ? import('node:https') : import('node:http'));
  return new Promise((resolve, reject) => {
    const outgoing = request(url, { method, headers, signal: attempt.signal }, (response) => {
      // A refusal may come before all of the body has gone.
      response.once('close', () => outgoing.writableFinished || outgoing.destroy());
      resolve(response);
    }).on('error', reject);
    async function* progressing(chunks: NonNullable<typeof body>): AsyncGenerator<Uint8Array | string> {
      try {
        for await (const chunk of chunks) {
          attempt.touch();
          yield chunk;
        }
      } catch (error) {
        // Before the request fails for want of its body, which would hide the reason.
        reject(error);
        throw error;
      }
    }
    if (body) pipeline(progressing(body), outgoing).catch(reject);
    else outgoing.end();
  });
}

export const isSuccess = ({ statusCode = 0 }: IncomingMessage): boolean => statusCode >= 200 && statusCode < 300;

/** The body is left unread: it may quote the request, with its secrets. */
export function refusalOf(response: IncomingMessage): StoreError {
  response.destroy();
  return new StoreError(
    troubleOfStatus(response.statusCode),
    `HTTP ${response.statusCode} ${response.statusMessage}`.trim(),
  );
}

/** Where the body starts in the file. A server may ignore a range, and send everything. */
export const startOf = (response: IncomingMessage): number =>
  response.statusCode === 206 ? Number(/^bytes (\d+)-/.exec(response.headers['content-range'] ?? '')?.[1]) : 0;

/** The part of the chunks that lies in the range, given where they start. */
export async function* within(
  chunks: AsyncIterable<Uint8Array>,
  from: number,
  { start, end }: ByteRange,
  attempt: Attempt,
): AsyncGenerator<Uint8Array> {
  if (!(from <= start)) throw new Error('the server sent other bytes than were asked for');
  let at = from;
  for await (const chunk of chunks) {
    attempt.touch();
    const piece = chunk.subarray(Math.max(0, start - at), end - at);
    at += chunk.length;
    if (piece.length > 0) yield piece;
    if (at > end) return;
  }
}
