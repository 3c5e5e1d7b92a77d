import { existsSync } from 'node:fs';
import { isAbsolute, join, relative, resolve, sep } from 'node:path';
import { readJsonFile, type Installation } from './installation.js';

interface Lockfile {
  packages?: Record<string, { resolved?: string }>;
}

const withSlashes = (path: string): string => path.replaceAll(sep, '/');

/** A path inside the new project moves with it; any other is absolute, so that the project can move alone. */
function fileSpecifier(path: string, folder: string): string {
  const relativePath = relative(folder, path) || '.';
  const isOutside = relativePath.startsWith('..') || isAbsolute(relativePath);
  return `file:${withSlashes(isOutside ? path : relativePath)}`;
}

/** npm records where each package came from in a lockfile of its own, even when the project keeps none. */
function recordedOrigin(project: string, root: string): string | undefined {
  const lockfile = join(project, 'node_modules', '.package-lock.json');
  if (!existsSync(lockfile)) return undefined;
  const { packages } = readJsonFile<Lockfile>(lockfile);
  return packages?.[withSlashes(relative(project, root))]?.resolved;
}

/** A new project gets committed, so a token in a URL is left out. An SSH user name is no secret, and is needed. */
function withoutCredentials(url: string): string {
  return url.replace(/^((?:git\+)?https?:\/\/)[^/]*@/, '$1');
}

/**
 * What a package.json in `folder` must say to depend on the running copy of Millrace: a checkout, a tarball, a git
 * commit or a version.
 */
export function dependencyOn({ root, version }: Pick<Installation, 'root' | 'version'>, folder: string): string {
  const nodeModulesAt = root.indexOf(`${sep}node_modules${sep}`);
  if (nodeModulesAt < 0) return fileSpecifier(resolve(root), folder);
  const project = root.slice(0, nodeModulesAt + 1);
  const origin = recordedOrigin(project, root);
  if (origin === undefined || origin.includes(`/millrace/-/millrace-${version}.tgz`)) return `^${version}`;
  return origin.startsWith('file:')
    ? fileSpecifier(resolve(project, origin.slice('file:'.length)), folder)
    : withoutCredentials(origin);
}
