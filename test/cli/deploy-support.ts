import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { vi } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { BIN, shopFolder } from './support.js';

/** Text that means something to YAML, to a shell or to Kubernetes. */
export const HOSTILE = [
  'a: b # c\n---\nkind: Pod',
  'no',
  'on',
  '~',
  '',
  '0o17',
  '1_000',
  '1e3',
  '1:30',
  '2025-01-01',
  '*x',
  '{a}',
  '"\'\\',
  ' x ',
  '$(HOME) $$ `id`',
  'a\u0085b\u2028c\u007f\ufeff\t😀',
];

export const getPod = (workload) =>
  workload.kind === 'CronJob' ? workload.spec.jobTemplate.spec.template : workload.spec.template;

/** What the kubelet hands a container for a value or a word of its command. A `$(NAME)` that it would replace gives `REPLACED`. */
export const expanded = (text: string) =>
  text.replace(/\$(\$|\([^)]*\))/g, (_, what) => (what === '$' ? '$' : 'REPLACED'));

export const getEnvironment = (container) =>
  Object.fromEntries(container.env.map(({ name, value }) => [name, expanded(value)]));

/** Reads a manifest as Kubernetes does, in YAML 1.1. */
export function readManifest(path: string) {
  const text = readFileSync(path, 'utf8');
  const objects = parseAllDocuments(text, { version: '1.1' }).map((document) => document.toJS());
  const workload = objects.at(-1);
  const pod = getPod(workload).spec;
  return { text, objects, workload, pod, container: pod.containers[0], env: getEnvironment(pod.containers[0]) };
}

/** The built command in this process, which takes a fraction of the time. */
async function runHere(folder: string, args: string[]) {
  const printed = { out: '', error: '' };
  const before = { argv: process.argv, folder: process.cwd() };
  const spies = [
    vi.spyOn(console, 'log').mockImplementation((text) => void (printed.out += `${text}\n`)),
    vi.spyOn(console, 'error').mockImplementation((text) => void (printed.error += `${text}\n`)),
    vi.spyOn(process.stderr, 'write').mockImplementation((text) => !!(printed.error += String(text))),
  ];
  process.argv = [process.execPath, BIN, ...args];
  process.chdir(folder);
  try {
    await import(`${pathToFileURL(BIN).href}?call=${crypto.randomUUID()}`);
    return { ...printed, status: process.exitCode ?? 0 };
  } finally {
    for (const spy of spies) spy.mockRestore();
    process.argv = before.argv;
    process.chdir(before.folder);
    process.exitCode = undefined;
  }
}

/** A project that needs no warning. `deploy` runs the command in it, and reads what that wrote. */
export function deployable(manifest = {}) {
  const shop = shopFolder();
  const write = (name: string, text: string) => writeFileSync(join(shop.folder, name), text);
  const read = (name: string) => readFileSync(join(shop.folder, name), 'utf8');
  write(
    'package.json',
    JSON.stringify({
      name: 'shop',
      dependencies: { millrace: '^0.1.0' },
      devDependencies: { tsx: '^4.0.0' },
      ...manifest,
    }),
  );
  write('package-lock.json', '{}');
  write('pipeline.ts', '');
  const attempt = (...args: string[]) => runHere(shop.folder, ['deploy', 'kubernetes', ...args]);
  async function deploy(...args: string[]) {
    const { status, out, error } = await attempt('--json', ...args);
    if (status !== 0) throw new Error(error);
    const result = JSON.parse(out);
    return { result, error, ...readManifest(join(shop.folder, result.files.at(-1))) };
  }
  return { ...shop, write, read, attempt, deploy };
}
