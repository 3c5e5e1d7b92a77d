// A view of the journal. Pruning frees old numbers, so a writer that was paused may win one that was taken long ago.
// Such an entry always lies below a checkpoint, and so the view is known to be true only once a read finds nothing more.
import { checkFormatVersion, PipelineError, createMutex } from '@millrace/core';
import { Attached, MissingAttachment } from './attached.js';
import type { Journal, JournalEntry } from './contract.js';
import { FORMAT_VERSION, NO_RECORDS, recordsAfter, type Change, type Entry, type Records } from './records.js';

/** A connection reads half this many entries on average. */
const CHECKPOINT_EVERY = 16;
/** A read that overlaps a pruning may show a gap. One that is really there shows every time. */
const READS_WITH_A_GAP = 3;

export interface View {
  /** The number of the last entry. */
  readonly head: number;
  /** That of the last entry, and so of the dataset. */
  readonly formatVersion: number;
  readonly records: Records;
}

export class Ledger {
  readonly attached: Attached;
  private view: View = { head: 0, formatVersion: FORMAT_VERSION, records: NO_RECORDS };
  private isChecked = false;
  private readonly inTurn = createMutex();

  constructor(
    private readonly journal: Journal,
    /** For messages. */
    private readonly place: string,
  ) {
    this.attached = new Attached(journal.attachments, place);
  }

  /** The records as they were at some moment during the call. */
  refresh(): Promise<View> {
    return this.inTurn(async () => {
      this.isChecked = false;
      for (let gaps = 0; ;) {
        const entries = await this.journal.read(this.view.head);
        if (entries.length === 0) break;
        if (this.fold(entries)) gaps = 0;
        else if (++gaps === READS_WITH_A_GAP) throw this.damaged(`entry ${this.view.head + 1} is missing`);
      }
      this.isChecked = true;
      return this.view;
    });
  }

  /** Records that are at least as new as this ledger's own last write. */
  async known(): Promise<View> {
    return this.isChecked ? this.view : this.refresh();
  }

  /** For work that reads attachments, which go when a later commit replaces them. */
  async reading<Result>(view: View, work: (records: Records) => Promise<Result>): Promise<Result> {
    try {
      return await work(view.records);
    } catch (error) {
      const newer = error instanceof MissingAttachment ? await this.refresh() : view;
      if (newer.head === view.head) throw error;
      return this.reading(newer, work);
    }
  }

  /** Tries to write the entry after `base`. Only the next `refresh` tells whether it counts. */
  append(base: View, change: Change): Promise<void> {
    return this.inTurn(async () => {
      const number = base.head + 1;
      const isCheckpoint = number % CHECKPOINT_EVERY === 0;
      const entry: Entry = {
        // Finishing an earlier release's load is no commit of this one, so that release may still go on.
        formatVersion: 'done' in change ? base.formatVersion : FORMAT_VERSION,
        ...(isCheckpoint ? { checkpoint: recordsAfter(base.records, change, number) } : change),
      };
      const written = { number, text: JSON.stringify(entry) };
      this.isChecked = false;
      if (!(await this.journal.append(written))) return;
      if (this.view.head === base.head) this.fold([written]);
      // What it leaves goes with the next checkpoint.
      if (isCheckpoint) await this.journal.prune(number).catch(() => {});
    });
  }

  /** Gives false if it stopped at a gap. */
  private fold(entries: readonly JournalEntry[]): boolean {
    const start = Math.max(
      0,
      entries.findLastIndex((entry) => 'checkpoint' in this.parse(entry)),
    );
    for (const stored of entries.slice(start)) {
      const entry = this.parse(stored);
      if (!('checkpoint' in entry) && stored.number !== this.view.head + 1) return false;
      this.view = {
        head: stored.number,
        formatVersion: entry.formatVersion,
        records: 'checkpoint' in entry ? entry.checkpoint : recordsAfter(this.view.records, entry, stored.number),
      };
    }
    return true;
  }

  private parse({ number, text }: JournalEntry): Entry {
    let entry: Entry | null = null;
    try {
      entry = JSON.parse(text) as Entry | null;
    } catch {
      // Reported below.
    }
    if (typeof entry?.formatVersion !== 'number') throw this.damaged(`entry ${number} cannot be read`);
    checkFormatVersion(`The journal of ${this.place}`, entry.formatVersion, FORMAT_VERSION);
    return entry;
  }

  private damaged(how: string): PipelineError {
    return new PipelineError(
      'DESTINATION_FAILED',
      `The journal of ${this.place} is damaged: ${how}. Restore it, or load into a new dataset.`,
    );
  }
}
