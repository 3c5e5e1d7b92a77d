import { errorMessage } from '@millrace/core';
import { Command } from 'commander';
import { addCompact } from './commands/compact.js';
import { addDeploy } from './commands/deploy.js';
import { addDrop } from './commands/drop.js';
import { addInit } from './commands/init.js';
import { addQuarantine } from './commands/quarantine.js';
import { addQuery } from './commands/query.js';
import { addReport } from './commands/report.js';
import { addRetry } from './commands/retry.js';
import { addRun } from './commands/run.js';
import { addSchema } from './commands/schema.js';
import { addStatus } from './commands/status.js';
import { addTrace } from './commands/trace.js';
import { addUndo } from './commands/undo.js';
import { addVerify } from './commands/verify.js';
import { addWorker } from './commands/worker.js';
import { readInstallation } from './installation.js';
import { printableLines } from './output/text.js';

const COMMANDS = [
  addInit,
  addRun,
  addStatus,
  addTrace,
  addReport,
  addSchema,
  addQuery,
  addVerify,
  addQuarantine,
  addRetry,
  addUndo,
  addDrop,
  addCompact,
  addDeploy,
  addWorker,
];

/** Runs `millrace` with these arguments. `packageRoot` is the folder of Millrace's own package.json. */
export async function runCommandLine(args: readonly string[], packageRoot: string): Promise<void> {
  const installation = readInstallation(packageRoot);
  const program = new Command('millrace')
    .description('Data pipelines in TypeScript')
    .version(installation.version)
    .showHelpAfterError('Add --help for usage.');
  for (const addCommand of COMMANDS) addCommand(program, installation);
  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    console.error(`error: ${printableLines(errorMessage(error))}`);
    // A signal that stopped the work has set a status of its own.
    process.exitCode ||= 1;
  }
}
