import { redact, type PipelineEvent } from '@millrace/core';
import { jsonLines, formatEventLine, formatSummary } from '@millrace/engine';
import type { DistributedConfig } from './options.js';

/** What a worker or a caller writes to standard error. */
export interface WorkerLog {
  readonly event: (event: PipelineEvent) => void;
  note(message: string): void;
  /** Written even under `progress: false`, since a scheduled run has no caller to tell. */
  failure(message: string): void;
}

export function createLog({ settings: { progress }, engine: { name, destination } }: DistributedConfig): WorkerLog {
  const writeText = (event: PipelineEvent): void => {
    const line =
      event.type === 'finished'
        ? formatSummary(name, redact(destination.id), event.report, event.seconds)
        : formatEventLine(event);
    if (line) process.stderr.write(line);
  };
  const write = progress === 'json' ? jsonLines() : writeText;
  const event = progress ? write : (): void => {};
  const toLogEvent = (message: string): PipelineEvent => ({ type: 'log', resource: name, message: redact(message) });
  return { event, note: (message) => event(toLogEvent(message)), failure: (message) => write(toLogEvent(message)) };
}
