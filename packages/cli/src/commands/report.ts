import { errorMessage, PipelineError } from '@millrace/core';
import type { Command } from 'commander';
import { writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { printLines } from '../output/text.js';
import { openRuns, withTargetOptions, type TargetOptions } from '../target/options.js';

interface ReportOptions extends TargetOptions {
  output: string;
}

async function report(id: string | undefined, options: ReportOptions): Promise<void> {
  const trace = await (await openRuns(options)).pick(id).read();
  const page = (await import('../report/page.js')).pageOf(trace);
  if (options.output === '-') return console.log(page);
  const file = resolve(options.output);
  await writeFile(file, page).catch((error: unknown) => {
    throw new PipelineError(
      'INVALID_OPTION',
      `Cannot write the report: ${errorMessage(error)}. Give --output a file in a folder that can be written.`,
      { cause: error },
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
