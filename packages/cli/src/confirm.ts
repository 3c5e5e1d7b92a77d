import { PipelineError } from '@millrace/core';
import { createInterface } from 'node:readline';
import { usageError } from './errors.js';
import { printable } from './output/text.js';

/** Questions go to standard error, so that the output can be redirected. */
const canAsk = (): boolean => process.stdin.isTTY && process.stderr.isTTY;

/** Anything but a yes is a no, Ctrl-C and Ctrl-D too. */
function confirm(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  return new Promise((resolve) => {
    let answer: string | undefined;
    terminal.on('close', () => {
      if (answer === undefined) process.stderr.write('\n');
      resolve(/^\s*y(es)?\s*$/i.test(answer ?? ''));
    });
    terminal.question(`${question} [y/N] `, (typed) => {
      answer = typed;
      terminal.close();
    });
  });
}

/** Shows what is about to happen, and throws unless the user agrees. */
async function confirmPlan(
  lines: readonly string[],
  question: string,
  verb: string,
  participle: string,
): Promise<void> {
  console.error(`${lines.map(printable).join('\n')}\n`);
  if (!canAsk())
    throw usageError(
      `Nothing was ${participle}, since there is no terminal to ask on. Add --yes to ${verb} without a question.`,
    );
  if (!(await confirm(question))) throw new PipelineError('ABORTED', `Nothing was ${participle}.`);
}

export const confirmDeletion = (lines: readonly string[]): Promise<void> =>
  confirmPlan(lines, 'Delete for good?', 'delete', 'deleted');

export const confirmUndo = (lines: readonly string[]): Promise<void> =>
  confirmPlan(lines, 'Undo this load?', 'undo', 'undone');
