import type { PipelineEvent } from '@millrace/core';

const PROGRESS_MS = 1000;

/**
 * Writes every event as a line of JSON. Of the `progress` events it writes only each resource's latest: once a second,
 * and before a stage ends.
 */
export function jsonLines(): (event: PipelineEvent) => void {
  const pendingProgress = new Map<string, PipelineEvent>();
  let pipeline: string | undefined;
  let timer: NodeJS.Timeout | undefined;
  const write = (event: PipelineEvent): void =>
    void process.stderr.write(`${JSON.stringify({ time: new Date(), pipeline, ...event })}\n`);
  const flush = (): void => {
    clearTimeout(timer);
    timer = undefined;
    pendingProgress.forEach(write);
    pendingProgress.clear();
  };
  return (event) => {
    if (event.type === 'progress') {
      pendingProgress.set(event.resource, event);
      timer ??= setTimeout(flush, PROGRESS_MS).unref();
      return;
    }
    if (event.type === 'started') pipeline = event.pipeline;
    if (event.type === 'stage-finished' || event.type === 'failed' || event.type === 'finished') flush();
    write(event);
  };
}
