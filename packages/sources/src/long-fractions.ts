import type { LongFraction, ReadContext } from '@millrace/core';

const ROUNDED =
  'A JSON number has more digits than a JavaScript number holds, and was rounded for your code. ' +
  "To keep every digit, load the files with no code after the reader and declare the column as 'decimal' or 'text'.";

/** For `parseJson`: user code gets plain numbers, and hears once if that lost digits. */
export function fractionsForUserCode(context: ReadContext): (fraction: LongFraction) => number {
  let hasWarned = false;
  return (fraction) => {
    if (!hasWarned && !fraction.fitsDouble) {
      hasWarned = true;
      context.warn(ROUNDED);
    }
    return Number(fraction.text);
  };
}
