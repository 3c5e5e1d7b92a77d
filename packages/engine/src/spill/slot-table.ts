import { ftruncateSync, readSync, writeSync } from 'node:fs';
import type { SpillArea } from './spill-area.js';

/** A hash and an address, of 32 bits each. */
const SLOT_BYTES = 8;
/** How many slots are read from the file at a time. A search seldom looks at more. */
const WINDOW_SLOTS = 64;

/** The slots of a hash table, which start as zeros. They are in a file if the area has no memory left for them. */
export class SlotTable {
  private readonly descriptor: number | undefined;
  /** All the slots, or those of the file that were read last. */
  private readonly window: Uint32Array;
  private windowStart = 0;
  private isDiscarded = false;

  /** `length` is a power of two. */
  constructor(
    readonly length: number,
    private readonly area: SpillArea,
  ) {
    const bytes = length * SLOT_BYTES;
    const needsFile = length > WINDOW_SLOTS && bytes > area.indexRoom;
    this.descriptor = needsFile ? area.reserve(undefined, bytes) : undefined;
    if (this.descriptor !== undefined) ftruncateSync(this.descriptor, bytes);
    this.window = new Uint32Array(2 * (this.descriptor === undefined ? length : WINDOW_SLOTS));
    area.indexRoom -= this.window.byteLength;
  }

  getHash(slot: number): number {
    return this.window[this.locate(slot)]!;
  }

  getAddress(slot: number): number {
    return this.window[this.locate(slot) + 1]!;
  }

  set(slot: number, hash: number, address: number): void {
    const { window, descriptor } = this;
    const at = this.locate(slot);
    window[at] = hash;
    window[at + 1] = address;
    if (descriptor === undefined) return;
    this.area.checkOpen();
    writeSync(descriptor, window, at * window.BYTES_PER_ELEMENT, SLOT_BYTES, slot * SLOT_BYTES);
  }

  /** Frees its memory or its file. The table must not be used again. */
  discard(): void {
    if (this.isDiscarded) return;
    this.isDiscarded = true;
    this.area.indexRoom += this.window.byteLength;
    if (this.descriptor !== undefined) this.area.remove(this.descriptor);
  }

  /** Makes the window hold a slot, and gives the place of its hash there. */
  private locate(slot: number): number {
    const { window, descriptor } = this;
    if (descriptor === undefined) return 2 * slot;
    const start = slot - (slot % WINDOW_SLOTS);
    if (start !== this.windowStart) {
      this.area.checkOpen();
      if (readSync(descriptor, window, 0, window.byteLength, start * SLOT_BYTES) < window.byteLength)
        throw new Error('A temporary file in the working folder has been cut short.');
      this.windowStart = start;
    }
    return 2 * (slot - start);
  }
}
