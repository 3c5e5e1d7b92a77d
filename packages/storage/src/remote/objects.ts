import { randomUUID } from 'node:crypto';
import { eachAtOnce } from '../at-once.js';
import { joined, partsOf } from '../content.js';
import { StoreError, unlessAbsent, type Driver, type Upload } from './driver.js';
import type { Attempt, Send } from './requests.js';

/** The name of the object's metadata that holds a `mark`. */
export const MARK = 'millracewriter';

/** A file up to this size goes in one request. */
const PART_BYTES = 8 << 20;
/** S3's limit, which is the lowest. */
const MOST_PARTS = 10_000;
const PARTS_AT_ONCE = 2;

export const heeding = ({ signal }: Attempt): { abortSignal: AbortSignal } => ({ abortSignal: signal });

/** A listing and a header may quote the same ETag differently. */
export const versionOf = (etag: string | undefined): string => etag?.replaceAll('"', '') ?? '';

interface Puts {
  /** With a `mark`, only if the key is free. */
  put(key: string, bytes: Buffer, mark: string | undefined, attempt: Attempt): Promise<void>;
  putInParts(key: string, upload: Upload, send: Send): Promise<void>;
}

/** `write` and `create` for a store of objects, each of which appears whole. */
export function writingObjects(driver: () => Driver, puts: Puts): Pick<Driver, 'write' | 'create'> {
  const troubleOf = (error: unknown): ReturnType<Driver['troubleOf']> =>
    error instanceof StoreError ? error.trouble : driver().troubleOf(error);
  return {
    async write(key, upload, send) {
      if (upload.size > PART_BYTES) return puts.putInParts(key, upload, send);
      const bytes = await joined(upload.chunks(), upload.size);
      await send((attempt) => puts.put(key, bytes, undefined, attempt), { bytes: bytes.length });
    },
    async create(key, bytes, send) {
      const mark = randomUUID();
      let tries = 0;
      const put = (attempt: Attempt): Promise<void> => {
        tries++;
        return puts.put(key, bytes, mark, attempt);
      };
      try {
        await send(put, { bytes: bytes.length });
        return true;
      } catch (error) {
        if (troubleOf(error) !== 'unmet') throw error;
        // A try whose answer was lost may have made the file, and the next one then finds the name taken. The mark tells by whom.
        return (
          tries > 1 &&
          (await send((attempt) => driver().stat(key, attempt)).catch(unlessAbsent(troubleOf)))?.mark === mark
        );
      }
    },
  };
}

/** Each part is retried by itself. Gives what `sendPart` gave for each, in order. */
export async function sendParts<Receipt>(
  upload: Upload,
  send: Send,
  sendPart: (part: Buffer, index: number, attempt: Attempt) => Promise<Receipt>,
): Promise<Receipt[]> {
  const receipts: Receipt[] = [];
  const parts = partsOf(upload.chunks(), upload.size, Math.max(PART_BYTES, Math.ceil(upload.size / MOST_PARTS)));
  await eachAtOnce(parts, PARTS_AT_ONCE, async (part, index) => {
    receipts[index] = await send((attempt) => sendPart(part, index, attempt), { bytes: part.length });
  });
  return receipts;
}
