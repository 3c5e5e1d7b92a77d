import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { runCommandLine } from '../index.js';

const ROOT = fileURLToPath(new URL('../../../..', import.meta.url));
let folder: string;

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), 'millrace-init-'));
});
afterEach(() => rmSync(folder, { recursive: true }));

async function init(...args: string[]) {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {});
  const error = vi.spyOn(console, 'error').mockImplementation(() => {});
  await runCommandLine(['init', ...args], ROOT);
  const result = { out: log.mock.calls.join('\n'), error: error.mock.calls.join('\n'), status: process.exitCode ?? 0 };
  process.exitCode = undefined;
  vi.restoreAllMocks();
  return result;
}

test('writes a project, with a valid name whatever the folder is called', async () => {
  const project = join(folder, 'new', "Ana's Sales (2025)");
  const { out, status } = await init('files', project);
  expect(status).toBe(0);
  expect(readdirSync(project).sort()).toEqual([
    '.gitignore',
    'README.md',
    'data',
    'millrace.config.ts',
    'package.json',
    'pipeline.ts',
    'source.test.ts',
    'source.ts',
    'tsconfig.json',
  ]);
  expect(JSON.parse(readFileSync(join(project, 'package.json'), 'utf8')).name).toBe('ana-s-sales-2025');
  expect(out).toContain(`cd '${folder}/new/Ana'\\''s Sales (2025)'`);
});

test('leaves other files in the folder alone', async () => {
  mkdirSync(join(folder, 'data'));
  writeFileSync(join(folder, 'data/mine.csv'), 'mine');
  const { files } = JSON.parse((await init('files', folder, '--json')).out);
  expect(files).toContain('data/products.jsonl');
  expect(readFileSync(join(folder, 'data/mine.csv'), 'utf8')).toBe('mine');
});

test.each([
  ['a file of the same name', 'source.ts', (path) => writeFileSync(path, 'mine')],
  ['a file where a folder goes', 'data', (path) => writeFileSync(path, 'mine')],
  ['a folder where a file goes', 'README.md', (path) => mkdirSync(path)],
  ['a broken link', '.gitignore', (path) => symlinkSync('nowhere', path)],
])('writes nothing when it meets %s', async (_kind, name, create) => {
  create(join(folder, name));
  const { error, status } = await init('files', folder);
  expect(status).toBe(1);
  expect(error).toContain(`already has ${name}. Nothing was written.`);
  expect(readdirSync(folder)).toEqual([name]);
});

test('refuses a file given as the folder', async () => {
  writeFileSync(join(folder, 'file'), '');
  expect(await init('files', join(folder, 'file'))).toMatchObject({
    status: 1,
    error: expect.stringContaining('Cannot write a project in'),
  });
});

test.each([
  ['file', 'Did you mean "files"?'],
  ['_base', 'There is no template'],
  ['../docs', 'There is no template'],
])('refuses the template %s', async (template, message) => {
  expect(await init(template, join(folder, 'new'))).toMatchObject({
    status: 1,
    error: expect.stringContaining(message),
  });
  expect(existsSync(join(folder, 'new'))).toBe(false);
});

test('lists the templates on request, and when none is named', async () => {
  expect(await init('--list')).toMatchObject({ status: 0, out: expect.stringMatching(/^generator +Pages/m) });
  expect(await init()).toMatchObject({ status: 1, error: expect.stringMatching(/^files +CSV/m) });
});
