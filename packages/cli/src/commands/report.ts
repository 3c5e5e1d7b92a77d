import { errorMessage } from '@millrace/core';
import type { Command } from 'commander';
import { writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import { printLines } from '../output/text.js';
import { openRuns } from '../target/open.js';
import { withTargetOptions, type TargetOptions } from '../target/options.js';

interface ReportOptions extends TargetOptions {
  output: string;
}

async function report(id: string | undefined, options: ReportOptions): Promise<void> {
  const runs = await openRuns(options);
  const trace = await runs.pick(id).read();
  const { renderReport } = await import('../report/page.js');
  const page = renderReport(trace);
  if (options.output === '-') return console.log(page);
  const file = resolve(options.output);
  await writeFile(file, page).catch((error: unknown) => {
    throw usageError(
      `Cannot write the report: ${errorMessage(error)}. Give --output a file in a folder that can be written.`,
      error,
    );
  });
  printLines([`Wrote ${file}`]);
}

export function addReport(program: Command): void {
  const command = program
    .command('report')
    .description('write a run as one self-contained HTML page')
    .argument('[run]', "a run's id, or the start or end of it (default: the last run)")
    .option('-o, --output <file>', 'the file to write, or - for standard output', 'millrace-report.html');
  withTargetOptions(command).action(report);
}
