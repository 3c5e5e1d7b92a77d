import type { PipelineEvent, Settings } from '@millrace/core';
import { lineOf, summaryOf } from './summary.js';

/** What shows one run from outside. It gets every event, from `started` to `finished`. */
export function watchRun({ progress }: Settings): (event: PipelineEvent) => void {
  let started: Extract<PipelineEvent, { type: 'started' }> | undefined;
  return (event) => {
    if (!progress) return;
    if (event.type === 'started') started = event;
    const isSummary = event.type === 'finished' && started && (!event.error || event.report.loadIds.length > 0);
    const text = isSummary ? summaryOf(started!.pipeline, started!.destination, event.report, event.seconds) : lineOf(event);
    if (text) process.stderr.write(text);
  };
}
