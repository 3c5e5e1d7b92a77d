import {
  PipelineError,
  redact,
  type BadRow,
  type ErrorCode,
  type ResourceId,
  type ResourceOptions,
} from '@millrace/core';
import { jsonText } from '../schema/json-text.js';
import type { QuarantinedRow } from './package-output.js';

const DEEPEST_KEPT = 1000;

/** What happens to one resource's bad rows. */
export class BadRows {
  /** Until the writer takes them: a reader may find one while no package is open. */
  readonly waiting: QuarantinedRow[] = [];
  private count = 0;

  constructor(
    private readonly owner: ResourceId & { readonly pipeline: string },
    private readonly options: ResourceOptions,
  ) {}

  /** Throws, or keeps the row for the quarantine. Only a `BAD_ROW` can be kept: a limit or a contract stops the load. */
  reject({ position, reason, row }: BadRow, code: ErrorCode = 'BAD_ROW'): void {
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
    this.waiting.push({
      ...this.owner,
      position: redact(position.toWellFormed()),
      reason: redact(reason.toWellFormed()),
      row: text,
    });
  }
}
