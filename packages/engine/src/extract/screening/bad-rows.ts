import {
  PipelineError,
  redact,
  type BadRow,
  type ErrorCode,
  type ListedFile,
  type ResourceId,
  type ResourceOptions,
} from '@millrace/core';
import { fileVersion } from '../../incremental/file-memory.js';
import { hashText } from '../../incremental/row-hash.js';
import type { SeenSection } from '../../incremental/seen.js';
import type { Masker } from '../../masking/masker.js';
import { isFields } from '../../normalize/values/plain-values.js';
import {
  identifyMasks,
  printBadRow,
  toCopiesScope,
  toNotesScope,
  type PrintedRow,
  type RowNotes,
} from '../../quarantine/row-text.js';
import { JsonMap, JsonQueue } from '../../spill/collections.js';

export const QUARANTINE_COLUMNS = ['pipeline', 'source', 'resource', 'position', 'reason', 'row'] as const;

export type QuarantinedRow = Record<(typeof QUARANTINE_COLUMNS)[number], string>;

/** Decides what happens to one resource's bad rows. */
export class BadRows {
  /** The rows for the quarantine, until the writer takes them. A reader may find one while no package is open. */
  readonly waiting: JsonQueue<QuarantinedRow>;
  /** Set for a replay, whose bad rows are in the quarantine already. */
  onReplayFailed: ((bad: BadRow) => void) | undefined;
  private masksId: string | undefined;
  private count = 0;
  /** By hash, how often this run has met each bad row. */
  private readonly timesMet: JsonMap<number>;

  constructor(
    private readonly owner: ResourceId & { readonly pipeline: string },
    private readonly options: ResourceOptions,
    /** By hash, how many copies of each bad row the quarantine has. */
    private readonly quarantined: SeenSection,
    private readonly warn: (message: string) => void,
    private readonly masker?: Masker,
  ) {
    this.waiting = new JsonQueue(quarantined.area);
    this.timesMet = new JsonMap(quarantined.area);
  }

  get hasAny(): boolean {
    return this.count > 0;
  }

  /**
   * Throws, or keeps the row for the quarantine. Only a `BAD_ROW` can be kept: a limit or a contract stops the load.
   * With an `origin`, a row that an earlier run kept from there is not kept again. It `isUnread` if a reader refused it.
   */
  reject({ position, reason, row }: BadRow, code: ErrorCode = 'BAD_ROW', origin?: string, isUnread?: true): void {
    const { onBadRow, maxBadRows = Infinity } = this.options;
    const problem = `${position}: ${reason}`;
    if (code !== 'BAD_ROW') throw new PipelineError(code, problem);
    if (this.onReplayFailed) return this.onReplayFailed({ position, reason, row });
    if (onBadRow !== 'quarantine')
      throw new PipelineError(code, `${problem} To set such rows aside and load the rest, use onBadRow: 'quarantine'.`);
    this.count++;
    if (this.count > maxBadRows) {
      throw new PipelineError(
        code,
        `More than ${maxBadRows} rows are bad, which is the "maxBadRows". The last is at ${problem}`,
      );
    }
    const printed = printBadRow(row);
    const text = this.masker?.mayKeep(printed.text) === false ? 'null' : printed.text;
    if (text !== 'null') this.noteForReplay(printed, isFields(row) ? isUnread : undefined);
    if (origin !== undefined && this.countAndTellIfKnown(toCopiesScope(origin, text)))
      return this.warn('A bad row was read again. An earlier run has put it in _mr_quarantine.');
    this.waiting.push({
      ...this.owner,
      position: redact(position.toWellFormed()),
      reason: redact(reason.toWellFormed()),
      row: text,
    });
  }

  /** Records a file that cannot be read, once for each of its versions. */
  quarantineFile(file: ListedFile, reason: string): void {
    this.warn(`${file.url} was left out, and is listed in _mr_quarantine. ${this.masker ? '' : reason}`.trim());
    if (this.countAndTellIfKnown(hashText(`${file.url} ${fileVersion(file)}`))) return;
    // A reader's message may quote the file, and so a value that is to be masked.
    const kept = this.masker ? 'It cannot be read. To see why, run without "onBadFile".' : reason;
    this.waiting.push({ ...this.owner, position: redact(file.url), reason: redact(kept.toWellFormed()), row: 'null' });
  }

  private noteForReplay({ text, standIns }: PrintedRow, isUnread: true | undefined): void {
    this.masksId ??= identifyMasks(this.options.mask);
    const notes: RowNotes = { masks: this.masksId, standIns: standIns.size > 0 ? [...standIns] : undefined, isUnread };
    if (notes.masks ?? notes.standIns ?? isUnread) this.quarantined.set(toNotesScope(text), [JSON.stringify(notes)]);
  }

  /** A source may hold equal bad rows. One is known only while the quarantine has as many as this run has met. */
  private countAndTellIfKnown(hash: string): boolean {
    const timesMet = (this.timesMet.get(hash) ?? 0) + 1;
    const storedCopies = Number(this.quarantined.get(hash)[0] ?? 0);
    this.timesMet.set(hash, timesMet);
    this.quarantined.set(hash, [String(Math.max(timesMet, storedCopies))]);
    return timesMet <= storedCopies;
  }
}
