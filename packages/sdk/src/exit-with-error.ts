import { errorMessage, redact, TERMINAL_CONTROLS } from '@millrace/core';

/** Ends a program as a command does: with the message on standard error, and status 1. Pass it to `.catch()`. */
export function exitWithError(error: unknown): never {
  const lines = redact(errorMessage(error)).split('\n');
  console.error(`error: ${lines.map((line) => line.replace(TERMINAL_CONTROLS, ' ')).join('\n')}`);
  // A signal that stopped the run has set a status of its own.
  process.exit(process.exitCode || 1);
}
