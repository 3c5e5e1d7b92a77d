// No container engine is needed: this takes the Dockerfile's steps in a folder, and runs the manifest's command there.
import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { expanded, readManifest } from '../cli/deploy-support.js';
import { CHECKOUT, copyCheckout, readJson, run, scratchFolder } from './sandbox.js';

const root = scratchFolder();
const app = join(root, 'app');
const inPod = (text: string) => text.replace(/(?<=^| )\/(app|data|scratch|tmp)\b/g, `${root}$&`);

/** A scaffold that holds Millrace's tarball, with a lockfile and nothing installed. */
async function scaffold() {
  const copy = copyCheckout(join(root, 'copy'), 'dist');
  writeFileSync(join(copy, 'package.json'), JSON.stringify({ ...readJson(copy, 'package.json'), scripts: {} }));
  await run(root, process.execPath, join(CHECKOUT, 'dist/cli.js'), 'init', 'files', app);
  const tarball = (await run(copy, 'npm', 'pack', '--silent', '--pack-destination', app)).trim();
  await run(app, 'npm', 'pkg', 'set', `dependencies.millrace=file:${tarball}`);
  await run(app, 'npm', 'install', '--package-lock-only');
}

test("a scaffold runs by the pod's command, with no devDependencies and no right to write in the project", async () => {
  await scaffold();
  const { files, warnings } = JSON.parse(
    await run(app, process.execPath, join(CHECKOUT, 'dist/cli.js'), 'deploy', 'kubernetes', '--json'),
  );
  expect(warnings).toEqual([]);
  const { pod, container, env } = readManifest(join(app, files.at(-1)));

  const build = join(root, 'build');
  cpSync(app, build, { recursive: true });
  for (const [, step] of readFileSync(join(app, 'Dockerfile'), 'utf8').matchAll(/^RUN (?:--mount=\S+ )*(.*)$/gm))
    await run(build, ...(step.startsWith('[') ? JSON.parse(step) : step.split(' ')));
  renameSync(join(build, 'node_modules'), join(app, 'node_modules'));
  expect(
    ['millrace', 'tsx', 'vitest', 'typescript'].filter((name) => existsSync(join(app, 'node_modules', name))),
  ).toEqual(['millrace', 'tsx']);

  for (const { mountPath } of container.volumeMounts) {
    mkdirSync(inPod(mountPath));
    chmodSync(inPod(mountPath), 0o777);
  }
  chmodSync(root, 0o755);
  await run(root, 'chmod', '-R', 'a+rX,a-w', app);
  onTestFinished(() => run(root, 'chmod', '-R', 'u+w', app));
  const user =
    process.getuid() === 0 ? { uid: pod.securityContext.runAsUser, gid: pod.securityContext.runAsGroup } : {};
  // The user may have no way to this Node's own folder.
  cpSync(process.execPath, join(root, 'bin/node'));
  const variables = {
    ...Object.fromEntries(Object.entries(env).map(([name, value]) => [name, inPod(value)])),
    PATH: `${root}/bin:/usr/bin:/bin`,
    TMPDIR: inPod('/tmp'),
  };
  const [program, ...words] = container.command.map(expanded).map(inPod);
  const runPod = (folder: string) =>
    execFileSync(program, words, { cwd: inPod(folder), env: variables, encoding: 'utf8', stdio: 'pipe', ...user });

  expect(runPod(container.workingDir)).toMatch(/Stoneware mug\W+5\W+61\.25/);
  expect(
    readdirSync(inPod('/data'), { withFileTypes: true })
      .filter((entry) => !entry.isSymbolicLink())
      .map(({ name }) => name),
  ).toEqual(['shop.duckdb']);
  expect(readdirSync(inPod('/scratch'))).toEqual([expect.stringMatching(/^shop-/)]);
  // The next pod finds the volume as this one left it.
  expect(runPod(container.workingDir)).toContain('Stoneware mug');
  expect(() => runPod('/app')).toThrow(/Permission denied|EACCES/);
});
