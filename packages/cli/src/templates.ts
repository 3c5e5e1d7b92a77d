import { suggest } from '@millrace/core';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { usageError } from './errors.js';
import { readJsonFile, type Installation } from './installation.js';
import { dependencyOn } from './origin.js';

/** The folder of templates/ whose files every template gets. */
const BASE = '_base';
/** This file describes a template, and is not copied. */
const DESCRIPTOR = 'template.json';
// Vite is named because vitest would take Vite 8, which cannot compile standard decorators.
const TOOLS = ['@types/node', 'tsx', 'typescript', 'vite', 'vitest'];
const NEEDS_INSTALL_SCRIPT = ['better-sqlite3'];
/** Packages that work without their install scripts, listed under the driver that depends on them. */
const NEEDLESS_SCRIPTS: Record<string, string[]> = { '@temporalio/worker': ['@swc/core', 'protobufjs'] };

export interface Template {
  readonly name: string;
  readonly description: string;
}

export function listTemplates({ root }: Installation): Template[] {
  const folders = readdirSync(join(root, 'templates'), { withFileTypes: true }).filter(
    (entry) => entry.isDirectory() && entry.name !== BASE,
  );
  return folders.map(({ name }) => ({
    name,
    description: readJsonFile<Template>(join(root, 'templates', name, DESCRIPTOR)).description,
  }));
}

function readTemplateFiles(folder: string): [path: string, content: Buffer][] {
  const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter(
    (path) => path !== DESCRIPTOR && statSync(join(folder, path)).isFile(),
  );
  // npm leaves any file named .gitignore out of a tarball.
  return paths.map((path) => [path === 'gitignore' ? '.gitignore' : path, readFileSync(join(folder, path))]);
}

function packageName(folder: string): string {
  const name = basename(folder)
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .replace(/^-|-$/g, '');
  return name === '' || name === 'millrace' ? 'pipeline' : name;
}

function renderPackageJson(installation: Installation, folder: string, drivers: readonly string[]): string {
  const withVersions = (names: readonly string[]): object =>
    Object.fromEntries(names.map((name) => [name, installation.devDependencies[name]]));
  const needScripts = ['esbuild', ...drivers.filter((name) => NEEDS_INSTALL_SCRIPT.includes(name))];
  const approvals = [
    ...needScripts.map((name) => [name, true] as const),
    ...drivers.flatMap((name) => NEEDLESS_SCRIPTS[name] ?? []).map((name) => [name, false] as const),
  ];
  const millrace = dependencyOn(installation, folder);
  const manifest = {
    name: packageName(folder),
    private: true,
    type: 'module',
    scripts: { start: 'tsx pipeline.ts', test: 'vitest run', typecheck: 'tsc' },
    dependencies: { ...withVersions(drivers), millrace },
    devDependencies: withVersions(TOOLS),
    // npm 11 wants install scripts approved, and counts `prepare` as one unless the package came from a registry.
    allowScripts: { ...Object.fromEntries(approvals), ...(!millrace.startsWith('^') && { [millrace]: true }) },
  };
  return `${JSON.stringify(manifest, null, 2)}\n`;
}

/** The files of a new project in the absolute path `folder`, by their paths inside it. */
export function renderTemplate(installation: Installation, name: string, folder: string): Map<string, Buffer | string> {
  const known = listTemplates(installation).map((template) => template.name);
  if (!known.includes(name)) throw usageError(`There is no template "${name}". ${suggest(name, known)}`);
  const { dependencies = [] } = readJsonFile<{ dependencies?: string[] }>(
    join(installation.root, 'templates', name, DESCRIPTOR),
  );
  const copied = [BASE, name].flatMap((part) => readTemplateFiles(join(installation.root, 'templates', part)));
  return new Map<string, Buffer | string>([
    ['package.json', renderPackageJson(installation, folder, dependencies)],
    ...copied,
  ]);
}
