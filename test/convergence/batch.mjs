// A child process of run.mjs: plays some seeds, and sends the result of each.
import { playHistory } from './history.mjs';

const { targetName, seeds, without } = JSON.parse(process.argv[2]);
for (const seed of seeds) {
  const result = await playHistory(targetName, seed, without);
  await new Promise((resolve) => process.send(result, resolve));
}
process.disconnect();
