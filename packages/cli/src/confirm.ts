import { createInterface } from 'node:readline';

/** Questions go to standard error, so that the output can be redirected. */
export const canAsk = (): boolean => process.stdin.isTTY && process.stderr.isTTY;

/** Anything but a yes is a no, Ctrl-C and Ctrl-D too. */
export function confirm(question: string): Promise<boolean> {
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
