// Turbo skips a task whose inputs have not changed, so it must know all of them.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CHECKOUT, foldersIn, readJson, run } from './sandbox.js';

const packages = foldersIn('packages');

test.each(packages)('%s has the four scripts, and depends on every package that its source imports', (name) => {
  const folder = join(CHECKOUT, 'packages', name);
  const { scripts, dependencies = {} } = readJson(folder, 'package.json');
  expect(Object.keys(scripts)).toEqual(['build', 'typecheck', 'lint', 'test']);

  const sources = readdirSync(join(folder, 'src'), { recursive: true, encoding: 'utf8' })
    .filter((path) => /(?<!\.test|\.test-d)\.ts$/.test(path))
    .map((path) => readFileSync(join(folder, 'src', path), 'utf8'));
  const imported = new Set(sources.join('\n').match(/(?<=(?:from |import\()')@millrace\/[\w-]+/g));
  expect([...imported].filter((specifier) => !(specifier in dependencies))).toEqual([]);
});

test('dist/ waits for the declarations of every package', async () => {
  const { tasks } = JSON.parse(await run(CHECKOUT, process.execPath, 'scripts/turbo.mjs', 'build:dist', '--dry=json'));
  const { dependencies } = tasks.find(({ taskId }) => taskId === '//#build:dist');
  expect(dependencies).toEqual(expect.arrayContaining(packages.map((name) => `@millrace/${name}#build`)));
});
