import { rename } from 'node:fs/promises';
import { setTimeout } from 'node:timers/promises';
import { systemErrorCode } from './errors.js';

const HELD_CODES = new Set<string | undefined>(['EPERM', 'EACCES', 'EBUSY']);
const WAITS_MS = [20, 50, 100, 250, 500, 1000, 2000, 4000, 8000];

/** Renames a file or folder. Windows refuses that while a scanner or an indexer has a new file open, so it waits there. */
export async function renameWhenFree(from: string, to: string): Promise<void> {
  for (const waitMs of process.platform === 'win32' ? WAITS_MS : []) {
    try {
      return await rename(from, to);
    } catch (error) {
      if (!HELD_CODES.has(systemErrorCode(error))) throw error;
      await setTimeout(waitMs);
    }
  }
  await rename(from, to);
}
