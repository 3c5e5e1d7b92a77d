import { existsSync } from 'node:fs';
import { isAbsolute, join, relative, resolve, sep } from 'node:path';
import { readJsonFile, type Installation } from './installation.js';

interface Lockfile {
  packages?: Record<string, { resolved?: string }>;
}

const withSlashes = (path: string): string => path.replaceAll(sep, '/');

/** A path inside the new project moves with it; any other is absolute, so that the project can move alone. */
function fileSpecifier(path: string, folder: string): string {
  const inside = relative(folder, path);
  return `file:${withSlashes(inside.startsWith('..') || isAbsolute(inside) ? path : inside || '.')}`;
}

/** npm records where each package came from in a lockfile of its own, even when the project keeps none. */
function recordedOrigin(project: string, root: string): string | undefined {
  const lockfile = join(project, 'node_modules', '.package-lock.json');
  return existsSync(lockfile)
    ? readJsonFile<Lockfile>(lockfile).packages?.[withSlashes(relative(project, root))]?.resolved
    : undefined;
}

/** A scaffold gets committed, so a token in a URL stays behind. An SSH user name is no secret, and is needed. */
function withoutCredentials(url: string): string {
  return url.replace(/^((?:git\+)?https?:\/\/)[^/]*@/, '$1');
}

/** What a package.json in `folder` must say to depend on this very Millrace: a checkout, a tarball, a git commit or a version. */
export function dependencyOn({ root, version }: Pick<Installation, 'root' | 'version'>, folder: string): string {
  const modules = root.indexOf(`${sep}node_modules${sep}`);
  if (modules < 0) return fileSpecifier(resolve(root), folder);
  const project = root.slice(0, modules + 1);
  const origin = recordedOrigin(project, root);
  if (origin === undefined || origin.includes(`/millrace/-/millrace-${version}.tgz`)) return `^${version}`;
  return origin.startsWith('file:')
    ? fileSpecifier(resolve(project, origin.slice('file:'.length)), folder)
    : withoutCredentials(origin);
}
