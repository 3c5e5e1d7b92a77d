import { PipelineError } from '@millrace/core';
import type { Attachments } from './contract.js';

/** A later commit may have replaced the attachment, so the records are worth reading again. */
export class MissingAttachment extends PipelineError {}

/** Gives the id of the commit attempt that wrote an attachment. */
export const attachmentAttemptId = (name: string): string => name.slice(0, name.lastIndexOf('_'));

/** Stores values as attachments, in JSON. Their format version is that of the journal entry that names them. */
export class JsonAttachments {
  private count = 0;

  constructor(
    private readonly attachments: Attachments,
    /** Names the dataset in messages. */
    private readonly location: string,
  ) {}

  /** Gives the new attachment's name. */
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
      `Millrace's records in ${this.location} lack their attachment ${name}. Restore it, or load into a new dataset.`,
    );
  }
}
