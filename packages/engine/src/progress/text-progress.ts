import type { PipelineEvent } from '@millrace/core';
import { canDraw, showLive } from './screen.js';
import { statusFrame, statusLine } from './status-text.js';
import { StatusTracker, type StartedEvent } from './status.js';
import { formatEventLine, formatSummary } from './summary.js';

const LINE_MS = 5000;

function showLines(tracker: StatusTracker): () => void {
  const timer = setInterval(() => process.stderr.write(statusLine(tracker.status())), LINE_MS).unref();
  return () => clearInterval(timer);
}

/** Progress for people: a status that timers keep fresh, the source's logs, and a summary at the end. */
export function textProgress(style: 'bar' | 'log', chunkedLoad: boolean): (event: PipelineEvent) => void {
  let run: { started: StartedEvent; tracker: StatusTracker; stop(): void } | undefined;
  return (event) => {
    if (event.type === 'started') {
      const tracker = new StatusTracker(event, chunkedLoad);
      const stop =
        style === 'bar' && canDraw()
          ? showLive((columns, truncate) => statusFrame(tracker.status(), columns, truncate))
          : showLines(tracker);
      run = { started: event, tracker, stop };
    } else if (event.type === 'finished' && run) {
      run.stop();
      // A run that stopped before any load has only its error to tell.
      if (!event.error || event.report.loadIds.length > 0)
        process.stderr.write(formatSummary(run.started.pipeline, run.started.destination, event.report, event.seconds));
      run = undefined;
    } else {
      run?.tracker.note(event);
      const line = formatEventLine(event);
      if (line) process.stderr.write(line);
    }
  };
}
