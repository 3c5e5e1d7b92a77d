import {
  PipelineError,
  redact,
  type BadRow,
  type ErrorCode,
  type ResourceId,
  type ResourceOptions,
} from '@millrace/core';
import { hashText } from '../../incremental/row-hash.js';
import type { SeenSection } from '../../incremental/seen.js';
import { jsonText } from '../../normalize/values/json-text.js';
import type { QuarantinedRow } from '../output/package-output.js';

const DEEPEST_KEPT = 1000;

/** What happens to one resource's bad rows. */
export class BadRows {
  /** Until the writer takes them: a reader may find one while no package is open. */
  readonly waiting: QuarantinedRow[] = [];
  private count = 0;
  /** How often this run has met each bad row. */
  private readonly met = new Map<string, number>();

  constructor(
    private readonly owner: ResourceId & { readonly pipeline: string },
    private readonly options: ResourceOptions,
    /** How many copies of each bad row the quarantine has. */
    private readonly quarantined: SeenSection,
    private readonly warn: (message: string) => void,
  ) {}

  /**
   * Throws, or keeps the row for the quarantine. Only a `BAD_ROW` can be kept: a limit or a contract stops the load.
   * With an `origin`, a row that an earlier run kept from there is not kept again.
   */
  reject({ position, reason, row }: BadRow, code: ErrorCode = 'BAD_ROW', origin?: string): void {
    const { onBadRow, maxBadRows = Infinity } = this.options;
    const problem = `${position}: ${reason}`;
    if (code !== 'BAD_ROW') throw new PipelineError(code, problem);
    if (onBadRow !== 'quarantine')
      throw new PipelineError(code, `${problem} To set such rows aside and load the rest, use onBadRow: 'quarantine'.`);
    if (++this.count > maxBadRows)
      throw new PipelineError(
        code,
        `More than ${maxBadRows} rows are bad, which is the "maxBadRows". The last is at ${problem}`,
      );
    const text = jsonText(
      row,
      DEEPEST_KEPT,
      (unloadable) => `[${unloadable === 'too deep' ? unloadable : unloadable.description}]`,
    );
    if (origin !== undefined && this.isQuarantined(hashText(`${origin} ${text}`)))
      return this.warn('A bad row was read again. It is in _mr_quarantine from an earlier run.');
    this.waiting.push({
      ...this.owner,
      position: redact(position.toWellFormed()),
      reason: redact(reason.toWellFormed()),
      row: text,
    });
  }

  private isQuarantined(hash: string): boolean {
    const met = (this.met.get(hash) ?? 0) + 1;
    const copies = Number(this.quarantined.get(hash)[0] ?? 0);
    this.met.set(hash, met);
    this.quarantined.set(hash, [String(Math.max(met, copies))]);
    return met <= copies;
  }
}
