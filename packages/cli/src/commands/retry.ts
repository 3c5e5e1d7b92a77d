import type { Command } from 'commander';
import { printJson } from '../output/json.js';
import { describeContents } from '../output/packages.js';
import { alignRows } from '../output/table.js';
import { printLines } from '../output/text.js';
import { openPipeline } from '../target/open.js';
import { withTargetOptions, type TargetOptions } from '../target/options.js';

interface RetryOptions extends TargetOptions {
  json?: boolean;
}

async function retry(loadIds: string[], options: RetryOptions): Promise<void> {
  const manager = await openPipeline(options, { about: 'pipeline', loadIds });
  const { loads, warnings, error } = await manager.retry(loadIds);
  if (options.json)
    printJson({
      pipeline: manager.identity.name,
      loads,
      warnings,
      error: error && { code: error.code, message: error.message },
    });
  else if (loads.length === 0) printLines([`The pipeline ${manager.identity.name} has no failed load.`]);
  else {
    const rows = loads.map((load) => [load.loadId, load.outcome, ...describeContents(load)]);
    const notes = warnings.map(({ resource, message }) => `warning (${resource}): ${message}`);
    printLines([...alignRows(rows, { right: [3] }), ...notes]);
  }
  if (error) throw error;
}

export function addRetry(program: Command): void {
  const command = program
    .command('retry')
    .description('load packages that failed and were set aside, without reading their sources again')
    .argument('[load-id...]', 'only these loads, failed or pending (default: all that failed)')
    .option('--json', 'print the result as JSON');
  withTargetOptions(command).action(retry);
}
