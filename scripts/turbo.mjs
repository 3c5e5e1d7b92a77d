// `turbo run` with telemetry off. Only the environment can say that, and shells differ in how they set it.
import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';

const turbo = createRequire(import.meta.url).resolve('turbo/bin/turbo');
const env = {
  // The default of ten compilers at once only takes memory on a small machine.
  TURBO_CONCURRENCY: String(availableParallelism()),
  ...process.env,
  TURBO_TELEMETRY_DISABLED: '1',
};
const { status } = spawnSync(process.execPath, [turbo, 'run', ...process.argv.slice(2)], { env, stdio: 'inherit' });
process.exitCode = status ?? 1;
