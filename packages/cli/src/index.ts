import { PipelineError } from '@millrace/core';
import { Command } from 'commander';
import { addInit } from './commands/init.js';
import { readInstallation } from './installation.js';

const COMMANDS = [addInit];

/** Runs `millrace` with these arguments. `packageRoot` is the folder of Millrace's own package.json. */
export async function runCommandLine(args: readonly string[], packageRoot: string): Promise<void> {
  const installation = readInstallation(packageRoot);
  const program = new Command('millrace').description('Data pipelines in TypeScript').version(installation.version).showHelpAfterError('Add --help for usage.');
  for (const addCommand of COMMANDS) addCommand(program, installation);
  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    if (!(error instanceof PipelineError)) throw error;
    console.error(`error: ${error.message}`);
    process.exitCode = 1;
  }
}
