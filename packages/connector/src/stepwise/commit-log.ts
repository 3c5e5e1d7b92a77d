// Reads a journal's entries into records, and appends to it.
//
// Pruning frees old numbers, so a writer that was paused may win a number that was taken long ago. Such an entry always
// lies below a checkpoint. So a snapshot is known to be true only once a further read has found nothing more.
import { checkFormatVersion, createMutex, PipelineError } from '@millrace/core';
import { gunzipSync, gzipSync } from 'node:zlib';
import type { Journal, JournalEntry } from './contract.js';
import { JsonAttachments, MissingAttachment } from './json-attachments.js';
import {
  applyJournalChange,
  EMPTY_RECORDS,
  FORMAT_VERSION,
  readCheckpoint,
  type DatasetRecords,
  type EntryDocument,
  type JournalChange,
} from './records.js';

/** A new connection reads half this many entries on average. */
const CHECKPOINT_EVERY = 16;
/** A longer checkpoint is compressed. It holds every schema and state, which repeat themselves a lot. */
const MAX_PLAIN_LENGTH = 2 ** 16;
/** A read that overlaps a pruning may show a gap. A gap that is really there shows every time. */
const MAX_READS_WITH_GAP = 3;

export interface JournalSnapshot {
  /** The number of the last entry, or 0 if there is none. */
  readonly head: number;
  /** The version of the last entry, which is that of the dataset. */
  readonly formatVersion: number;
  readonly records: DatasetRecords;
}

function parseJsonOrNull(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** The form of a compressed entry: its JSON, gzipped and in base64. */
interface PackedDocument {
  readonly formatVersion: number;
  readonly gzip: string;
}

function printEntry(document: EntryDocument): string {
  const text = JSON.stringify(document);
  const { formatVersion } = document;
  if (!('checkpoint' in document) || text.length <= MAX_PLAIN_LENGTH || formatVersion !== FORMAT_VERSION) return text;
  return JSON.stringify({ formatVersion, gzip: gzipSync(text).toString('base64') } satisfies PackedDocument);
}

export class CommitLog {
  readonly attachments: JsonAttachments;
  private snapshot: JournalSnapshot = { head: 0, formatVersion: FORMAT_VERSION, records: EMPTY_RECORDS };
  /** Whether a read has confirmed the snapshot since the last append. */
  private isConfirmed = false;
  private readonly exclusively = createMutex();

  constructor(
    private readonly journal: Journal,
    /** Names the dataset in messages. */
    private readonly location: string,
  ) {
    this.attachments = new JsonAttachments(journal.attachments, location);
  }

  /** Gives the records as they were at some moment during the call. */
  refresh(): Promise<JournalSnapshot> {
    return this.exclusively(async () => {
      this.isConfirmed = false;
      let readsWithGap = 0;
      for (;;) {
        const entries = await this.journal.read(this.snapshot.head);
        if (entries.length === 0) break;
        readsWithGap = this.applyEntries(entries) ? 0 : readsWithGap + 1;
        if (readsWithGap === MAX_READS_WITH_GAP) throw this.damagedError(`entry ${this.snapshot.head + 1} is missing`);
      }
      this.isConfirmed = true;
      return this.snapshot;
    });
  }

  /** Gives records that are at least as new as this log's own last append. It reads only if it has to. */
  async lastKnown(): Promise<JournalSnapshot> {
    return this.isConfirmed ? this.snapshot : this.refresh();
  }

  /** Runs work that reads attachments. If a later commit has replaced one, it runs again on the newer records. */
  async withRecords<Result>(
    snapshot: JournalSnapshot,
    work: (records: DatasetRecords) => Promise<Result>,
  ): Promise<Result> {
    try {
      return await work(snapshot.records);
    } catch (error) {
      if (!(error instanceof MissingAttachment)) throw error;
      const newer = await this.refresh();
      if (newer.head === snapshot.head) throw error;
      return this.withRecords(newer, work);
    }
  }

  /** Tries to write the entry after `base`. Only the next `refresh` tells whether it counts. */
  append(base: JournalSnapshot, change: JournalChange): Promise<void> {
    return this.exclusively(async () => {
      const number = base.head + 1;
      const isCheckpoint = number % CHECKPOINT_EVERY === 0;
      const document: EntryDocument = {
        // Finishing an earlier release's load keeps its version, so that release may still go on.
        formatVersion: 'done' in change ? base.formatVersion : FORMAT_VERSION,
        ...(isCheckpoint ? { checkpoint: applyJournalChange(base.records, change, number) } : change),
      };
      const entry = { number, text: printEntry(document) };
      this.isConfirmed = false;
      if (!(await this.journal.append(entry))) return;
      if (this.snapshot.head === base.head) this.applyEntries([entry]);
      // If pruning fails, the next checkpoint's does its work.
      if (isCheckpoint) await this.journal.prune(number).catch(() => {});
    });
  }

  /** Advances the snapshot, from the last checkpoint among the entries if there is one. Gives false at a gap. */
  private applyEntries(entries: readonly JournalEntry[]): boolean {
    const lastCheckpoint = entries.findLastIndex((entry) => 'checkpoint' in this.parse(entry));
    for (const entry of entries.slice(Math.max(0, lastCheckpoint))) {
      const document = this.parse(entry);
      const isCheckpoint = 'checkpoint' in document;
      if (!isCheckpoint && entry.number !== this.snapshot.head + 1) return false;
      this.snapshot = {
        head: entry.number,
        formatVersion: document.formatVersion,
        records: isCheckpoint
          ? readCheckpoint(document.checkpoint)
          : applyJournalChange(this.snapshot.records, document, entry.number),
      };
    }
    return true;
  }

  private parse({ number, text }: JournalEntry): EntryDocument {
    const document = parseJsonOrNull(text) as EntryDocument | PackedDocument | null;
    if (typeof document?.formatVersion !== 'number') throw this.damagedError(`entry ${number} cannot be read`);
    checkFormatVersion(`The journal of ${this.location}`, document.formatVersion, FORMAT_VERSION);
    if (!('gzip' in document)) return document;
    try {
      return JSON.parse(gunzipSync(Buffer.from(document.gzip, 'base64')).toString()) as EntryDocument;
    } catch {
      throw this.damagedError(`entry ${number} cannot be read`);
    }
  }

  private damagedError(how: string): PipelineError {
    return new PipelineError(
      'DESTINATION_FAILED',
      `The journal of ${this.location} is damaged: ${how}. Restore it, or load into a new dataset.`,
    );
  }
}
