import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

test.each([
  ['standard', []],
  ['legacy', ['--experimentalDecorators']],
])('right code compiles and wrong code does not, with %s decorators', (_mode, flags) => {
  const tsc = path('../../../node_modules/typescript/bin/tsc');
  const { stdout, stderr, status } = spawnSync(process.execPath, [tsc, '-p', path('./tsconfig.types.json'), ...flags], {
    encoding: 'utf8',
  });
  expect({ output: stdout + stderr, status }).toEqual({ output: '', status: 0 });
});
