import { PipelineError, type BackfillRange } from '@millrace/core';
import { Option, type Command } from 'commander';
import { usageError } from '../errors.js';
import { printJson } from '../output/json.js';
import { requireConfigured } from '../target/config.js';
import { envOption, parseNonEmpty } from '../target/options.js';

interface RunFlags {
  env?: string;
  only?: string[];
  from?: string;
  to?: string;
  refresh?: boolean;
  dryRun?: boolean;
  follow?: boolean;
  every?: string;
  json?: boolean;
}

function parseRange({ from, to }: RunFlags): BackfillRange | undefined {
  if (from !== undefined && to !== undefined) return { from, to };
  if (from === undefined && to === undefined) return undefined;
  throw usageError('A backfill needs both --from and --to. --to is exclusive.');
}

async function run(name: string | undefined, flags: RunFlags): Promise<void> {
  const { only: resources, refresh, dryRun, every } = flags;
  const backfill = parseRange(flags);
  if (every !== undefined && !flags.follow) throw usageError('--every belongs to --follow.');
  const pipeline = await requireConfigured(name, flags.env);
  if (flags.follow) return pipeline.follow({ resources, every });
  try {
    const report = await pipeline.run({ resources, backfill, refresh, dryRun });
    if (flags.json) printJson(report);
  } catch (error) {
    if (flags.json && error instanceof PipelineError)
      printJson({ ...error.report, error: { code: error.code, message: error.message } });
    throw error;
  }
}

export function addRun(program: Command): void {
  program
    .command('run')
    .description('run a pipeline of millrace.config.ts')
    .argument('[pipeline]', 'its name, when there are several')
    .addOption(envOption())
    .option('--only <resources...>', 'the resources to load (default: all)')
    .option('--from <value>', 'backfill: read the cursor again from this value', parseNonEmpty)
    .option('--to <value>', 'backfill: up to this value, which is left out', parseNonEmpty)
    .addOption(
      new Option('--refresh', 'forget the cursors and state, and replace the tables').conflicts(['from', 'to']),
    )
    .option('--dry-run', 'read a sample, and show the tables and schema changes; writes nothing')
    .addOption(
      new Option('--follow', 'run again and again, until SIGINT or SIGTERM').conflicts([
        'from',
        'to',
        'refresh',
        'dryRun',
        'json',
      ]),
    )
    .option('--every <duration>', 'with --follow: how often, such as 5s (default: 30s)')
    .option('--json', "print the run's report as JSON")
    .action(run);
}
