import { PipelineError } from '@millrace/core';
import type { Attachments } from './contract.js';

const MAX_KEPT_LENGTH = 4 * 2 ** 20;

/** A later commit may have replaced the attachment, so the records are worth reading again. */
export class MissingAttachment extends PipelineError {}

/** Gives the id of the commit attempt that wrote an attachment. */
export const attachmentAttemptId = (name: string): string => name.slice(0, name.lastIndexOf('_'));

/** Stores values as attachments, in JSON. Their format version is that of the journal entry that names them. */
export class JsonAttachments {
  private count = 0;
  private readonly kept = new Map<string, string>();
  private keptLength = 0;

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
    return JSON.parse(await this.readText(name)) as Value;
  }

  /** Like `get`, for an attachment that a run reads for each of its loads. Its text never changes. */
  async getOften<Value>(name: string): Promise<Value> {
    const text = this.kept.get(name) ?? (await this.readText(name));
    if (!this.kept.has(name) && text.length <= MAX_KEPT_LENGTH) this.keep(name, text);
    return JSON.parse(text) as Value;
  }

  private keep(name: string, text: string): void {
    this.kept.set(name, text);
    this.keptLength += text.length;
    for (const [oldest, { length }] of this.kept) {
      if (this.keptLength <= MAX_KEPT_LENGTH) break;
      this.kept.delete(oldest);
      this.keptLength -= length;
    }
  }

  private async readText(name: string): Promise<string> {
    const text = await this.attachments.get(name);
    if (text !== undefined) return text;
    throw new MissingAttachment(
      'DESTINATION_FAILED',
      `Millrace's records in ${this.location} lack their attachment ${name}. Restore it, or load into a new dataset.`,
    );
  }
}
