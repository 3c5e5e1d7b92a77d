// The pipeline's process. It works until it is killed, and prints a line of JSON whenever its phase changes.
import { writeSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { openJob } from './job.mjs';

const RETRY_MS = 500;

const { method, ...job } = JSON.parse(process.argv[2]);
const { pipe, source } = await openJob(job);
// A kill must not lose a line, so none is buffered.
const tell = (message) => writeSync(1, `${JSON.stringify(message)}\n`);

function findPhase({ type, stage }) {
  if (type === 'progress') return 'extract';
  if (type === 'stage-started' && stage === 'load') return 'load';
  if (type === 'committed') return 'committed';
  if (type === 'finished') return 'idle';
}

let lastPhase;
pipe.events$.subscribe((event) => {
  const phase = findPhase(event);
  if (phase && phase !== lastPhase) tell({ phase });
  lastPhase = phase ?? lastPhase;
  const error = event.type === 'failed' ? event : event.error;
  if (error) tell({ error: { code: error.code, message: error.message } });
});

if (method === 'follow') await pipe.follow(source, { every: '300ms' });
// The parent judges the errors, which the events have told it of.
else for (;;) await pipe.run(source).catch(() => setTimeout(RETRY_MS));
