import { randomUUID } from 'node:crypto';
import { forEachConcurrently } from '../concurrency.js';
import { joinChunks, splitIntoParts } from '../content.js';
import type { StoreDriver, UploadBody } from './driver.js';
import { StoreError, ignoreAbsent, type StoreErrorKind } from './errors.js';
import type { RequestAttempt, SendRequest } from './attempt.js';

/** The name of the metadata in which an object holds the random id of the call that made it. */
export const WRITER_ID_KEY = 'millracewriter';
/** A copy within a store is expected to be at least this many times faster than an upload. */
export const SERVER_COPY_SPEEDUP = 100;

/** A file up to this size goes in one request. */
const PART_BYTES = 8 << 20;
/** S3's limit, which is the lowest of any store. */
const MAX_PARTS = 10_000;
const PARTS_AT_ONCE = 2;

/** The option by which the SDKs of AWS and Azure take a signal. */
export const abortOptions = ({ signal }: RequestAttempt): { abortSignal: AbortSignal } => ({ abortSignal: signal });

/** A listing and a header may quote the same ETag differently. */
export const unquoteEtag = (etag: string | undefined): string => etag?.replaceAll('"', '') ?? '';

interface ObjectUploads {
  /** With a `writerId`, it stores that id with the object, and fails unless the key is free. */
  put(key: string, bytes: Buffer, writerId: string | undefined, attempt: RequestAttempt): Promise<void>;
  putInParts(key: string, upload: UploadBody, send: SendRequest): Promise<void>;
}

/** `write` and `create` for a store of objects, each of which appears whole. */
export function objectWrites(driver: () => StoreDriver, uploads: ObjectUploads): Pick<StoreDriver, 'write' | 'create'> {
  const classifyError = (error: unknown): StoreErrorKind =>
    error instanceof StoreError ? error.kind : driver().classifyError(error);
  return {
    async write(key, upload, send) {
      if (upload.size > PART_BYTES) return uploads.putInParts(key, upload, send);
      const bytes = await joinChunks(upload.chunks(), upload.size);
      await send((attempt) => uploads.put(key, bytes, undefined, attempt), { bytes: bytes.length });
    },
    async create(key, bytes, send) {
      const writerId = randomUUID();
      let attempts = 0;
      const put = (attempt: RequestAttempt): Promise<void> => {
        attempts++;
        return uploads.put(key, bytes, writerId, attempt);
      };
      try {
        await send(put, { bytes: bytes.length });
        return true;
      } catch (error) {
        if (classifyError(error) !== 'precondition') throw error;
        if (attempts === 1) return false;
        // An attempt whose response was lost may have made the file, so that the next found the name taken.
        const existing = await send((attempt) => driver().stat(key, attempt)).catch(ignoreAbsent(classifyError));
        return existing?.writerId === writerId;
      }
    },
  };
}

/** Each part is retried by itself. Gives what `sendPart` gave for each, in order. */
export async function sendParts<Receipt>(
  upload: UploadBody,
  send: SendRequest,
  sendPart: (part: Buffer, index: number, attempt: RequestAttempt) => Promise<Receipt>,
): Promise<Receipt[]> {
  const receipts: Receipt[] = [];
  const partBytes = Math.max(PART_BYTES, Math.ceil(upload.size / MAX_PARTS));
  const parts = splitIntoParts(upload.chunks(), upload.size, partBytes);
  await forEachConcurrently(parts, PARTS_AT_ONCE, async (part, index) => {
    receipts[index] = await send((attempt) => sendPart(part, index, attempt), { bytes: part.length });
  });
  return receipts;
}
