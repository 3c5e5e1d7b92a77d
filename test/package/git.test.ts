import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { copyCheckout, readJson, run, scratchFolder } from './sandbox.js';

const scratch = scratchFolder();

test('installed from a git URL, Millrace builds itself and scaffolds a pipeline that runs on the same commit', async () => {
  const repository = copyCheckout(join(scratch, 'repository'));
  const git = (...args: string[]) =>
    run(
      repository,
      'git',
      '-c',
      'user.name=test',
      '-c',
      'user.email=test@example.com',
      '-c',
      'commit.gpgsign=false',
      ...args,
    );
  await git('init');
  await git('add', '.');
  await git('commit', '--no-verify', '--message', 'The working tree');
  const url = `git+${pathToFileURL(repository).href}`;

  const host = join(scratch, 'host');
  mkdirSync(host);
  writeFileSync(join(host, 'package.json'), '{}');
  await run(host, 'npm', 'install', url);

  const project = join(scratch, 'project');
  await run(host, 'npx', 'millrace', 'init', 'generator', project);
  expect(readJson(project, 'package.json').dependencies).toEqual({
    millrace: `${url}#${(await git('rev-parse', 'HEAD')).trim()}`,
  });

  // Strict, so that this fails today if an npm that blocks unapproved scripts would leave Millrace unbuilt.
  await run(project, 'npm', 'install', '--strict-allow-scripts');
  await run(project, 'npm', 'run', 'typecheck');
  expect(await run(project, 'npx', 'tsx', 'pipeline.ts')).toMatch(/Export times out\W+data\W+2/);
});
