import type { PipelineEvent, Settings } from '@millrace/core';
import { jsonLines } from './json-lines.js';
import { recordSpans } from './spans.js';
import { textProgress } from './text-progress.js';

/** What shows one run from outside. It gets every event, from `started` to `finished`, or only the retries of a query. */
export function watchRun({ progress, chunkedLoad }: Settings): (event: PipelineEvent) => void {
  const show = progress === 'json' ? jsonLines() : progress ? textProgress(progress, chunkedLoad) : undefined;
  let record: ((event: PipelineEvent) => void) | undefined;
  return (event) => {
    if (event.type === 'started') record = recordSpans(event, chunkedLoad);
    else record?.(event);
    show?.(event);
  };
}
