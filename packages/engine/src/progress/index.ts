import type { PipelineEvent, Settings } from '@millrace/core';
import { jsonLines } from './json-lines.js';
import { recordLag } from './lag.js';
import { recordSpans } from './spans.js';
import { textProgress } from './text-progress.js';

type RunListener = (event: PipelineEvent) => void;

function createDisplay({ progress, chunkedLoad }: Settings): RunListener | undefined {
  if (!progress) return undefined;
  return progress === 'json' ? jsonLines() : textProgress(progress, chunkedLoad);
}

/**
 * Returns the listener that shows one run on standard error and in OpenTelemetry. It gets every event from `started`
 * to `finished`, or for a query only its retries.
 */
export function watchRun(settings: Settings): RunListener {
  const show = createDisplay(settings);
  let record: RunListener | undefined;
  let pipeline = '';
  return (event) => {
    if (event.type === 'started') pipeline = event.pipeline;
    if (event.type === 'lag') recordLag(pipeline, event.resource, event.seconds);
    if (event.type === 'started') record = recordSpans(event, settings.chunkedLoad);
    else record?.(event);
    show?.(event);
  };
}
