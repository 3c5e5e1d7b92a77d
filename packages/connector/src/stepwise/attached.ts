import { PipelineError } from '@millrace/core';
import type { Attachments } from './contract.js';

/** A later commit may have replaced it, so the records are worth reading again. */
export class MissingAttachment extends PipelineError {}

export const attemptOfAttachment = (name: string): string => name.slice(0, name.lastIndexOf('_'));

/** Attachments as JSON. Their format is that of the entry that names them. */
export class Attached {
  private count = 0;

  constructor(
    private readonly attachments: Attachments,
    private readonly place: string,
  ) {}

  /** Gives its name. */
  async put(attemptId: string, value: unknown): Promise<string> {
    const name = `${attemptId}_${this.count++}`;
    await this.attachments.put(name, JSON.stringify(value));
    return name;
  }

  async get<Value>(name: string): Promise<Value> {
    const text = await this.attachments.get(name);
    if (text !== undefined) return JSON.parse(text) as Value;
    throw new MissingAttachment(
      'DESTINATION_FAILED',
      `Millrace's records in ${this.place} lack their attachment ${name}. Restore it, or load into a new dataset.`,
    );
  }
}
