import { errorMessage, type Trace } from '@millrace/core';
import { Option, type Command } from 'commander';
import { usageError } from '../errors.js';
import { printJson } from '../output/json.js';
import { printLines, printWarning } from '../output/text.js';
import { openRuns } from '../target/open.js';
import { withTargetOptions, type TargetOptions } from '../target/options.js';
import type { TracedRun, TracedRuns } from '../target/runs.js';
import type { RunOverview } from '../trace/list.js';

interface TraceOptions extends TargetOptions {
  list?: boolean;
  compare?: boolean;
  all?: boolean;
  json?: boolean;
}

const MAX_LISTED = 20;

async function list(runs: readonly TracedRun[], { all, json }: TraceOptions): Promise<void> {
  const { listLines, summarizeRun } = await import('../trace/list.js');
  const overviews: RunOverview[] = [];
  const listed = runs.toReversed().slice(0, all || json ? Infinity : MAX_LISTED);
  for (const run of listed) {
    // One damaged trace must not hide the others.
    const found = await run.read().catch((error: unknown) => printWarning(errorMessage(error)));
    if (found) overviews.push(summarizeRun(found));
  }
  if (json) printJson(overviews);
  else printLines(listLines(overviews, runs.length - listed.length));
}

function pickRunsToCompare(runs: TracedRuns, [first, second]: readonly string[]): [TracedRun, TracedRun] {
  const before = first === undefined ? runs.history().at(-2) : runs.pick(first);
  if (!before) throw usageError('Only one run has left a trace. Run the pipeline again, and then compare.');
  const after = second === undefined ? runs.latest(before) : runs.pick(second);
  if (before === after)
    throw usageError(`That would compare the run ${before.id} with itself. Name an earlier run, or two runs.`);
  return [before, after];
}

async function compare(before: Trace, after: Trace, { all = false, json }: TraceOptions): Promise<void> {
  const { changedSettings, comparisonLines } = await import('../trace/compare.js');
  if (json) printJson({ before, after, settings: changedSettings(before, after) });
  else printLines(comparisonLines(before, after, all));
}

async function trace(ids: string[], options: TraceOptions, command: Command): Promise<void> {
  if (options.list && ids.length > 0) command.error('error: --list takes no run.');
  if (ids.length > (options.compare ? 2 : 1)) command.error('error: Name one run, or two with --compare.');
  const runs = await openRuns(options);
  if (options.list) return list(runs.history(), options);
  if (options.compare) {
    const [before, after] = pickRunsToCompare(runs, ids);
    return compare(await before.read(), await after.read(), options);
  }
  const found = await runs.pick(ids[0]).read();
  if (options.json) return printJson(found);
  const { traceLines } = await import('../trace/show.js');
  printLines(traceLines(found, options.all ?? false));
}

export function addTrace(program: Command): void {
  const command = program
    .command('trace')
    .description('show where a run spent its time, memory and disk, and what to change')
    .argument('[run...]', "a run's id, or the start or end of it (default: the last run)")
    .addOption(new Option('--list', 'list the runs, newest first').conflicts('compare'))
    .option('--compare', 'show a before and after: of the last two runs, of one and the last, or of two')
    .option('--all', 'leave no resource, table, warning or run out of a long list')
    .option('--json', 'print the result as JSON');
  withTargetOptions(command).action(trace);
}
