import { redact, type PipelineEvent } from '@millrace/core';
import { jsonLines, lineOf, summaryOf } from '@millrace/engine';
import type { Fleet } from './options.js';

/** What a worker or a caller writes to standard error. */
export interface WorkerLog {
  readonly event: (event: PipelineEvent) => void;
  note(message: string): void;
  /** Written even under `progress: false`, since a scheduled run has no caller to tell. */
  failure(message: string): void;
}

export function logOf({ settings: { progress }, engine: { name, destination } }: Fleet): WorkerLog {
  const text = (event: PipelineEvent): void => {
    const line =
      event.type === 'finished' ? summaryOf(name, redact(destination.id), event.report, event.seconds) : lineOf(event);
    if (line) process.stderr.write(line);
  };
  const write = progress === 'json' ? jsonLines() : text;
  const event = progress ? write : (): void => {};
  const logged = (message: string): PipelineEvent => ({ type: 'log', resource: name, message: redact(message) });
  return { event, note: (message) => event(logged(message)), failure: (message) => write(logged(message)) };
}
