// `turbo run` with telemetry off. Only the environment can say that, and shells differ in how they set it.
import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';

const turbo = createRequire(import.meta.url).resolve('turbo/bin/turbo');
const env = { ...process.env, TURBO_TELEMETRY_DISABLED: '1' };
process.exitCode =
  spawnSync(process.execPath, [turbo, 'run', ...process.argv.slice(2)], { env, stdio: 'inherit' }).status ?? 1;
