// Installs the dependencies when they are missing or older than the lockfile, so that `npm start` and `npm test` work
// in a fresh clone.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';

const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (modified('node_modules/.package-lock.json') < modified('package-lock.json')) {
  // The build follows as a step of its own, so `prepare` is not wanted here.
  const { status } = spawnSync('npm install --no-save --include=dev --ignore-scripts --no-audit --no-fund', {
    shell: true,
    stdio: 'inherit',
  });
  process.exitCode = status ?? 1;
}
