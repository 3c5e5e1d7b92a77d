// With `TEST_SAMPLE=K/N`, the slow files run every Nth test, and N values of K in a row run them all. So none may depend on another.
import { crc32 } from 'node:zlib';
import { beforeEach } from 'vitest';

const SLOW =
  /^test\/(?:services|crash|cli|model|budgets|advice|destinations|faults|progress|package\/(?:git|image|tarball))\b/;
/** These guard the data, so they always run. */
const ALWAYS = /^test\/services\/postgres\/(?:convergence|upgrade)\b/;

const [turn, step] = (process.env.TEST_SAMPLE ?? '0/1').split('/').map(Number);
if (!Number.isInteger(turn) || !Number.isInteger(step) || step < 1)
  throw new Error('TEST_SAMPLE must be two whole numbers, such as 2/4.');

const testsOf = (task) => task.tasks?.flatMap(testsOf) ?? [task];

beforeEach(({ task, skip }) => {
  const { file } = task;
  // The name's checksum spreads the files that have a single test over the turns.
  if (
    SLOW.test(file.name) &&
    !ALWAYS.test(file.name) &&
    (testsOf(file).indexOf(task) + crc32(file.name) + turn) % step !== 0
  )
    skip();
});
