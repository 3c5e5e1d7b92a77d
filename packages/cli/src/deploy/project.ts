// Reads what a container image needs to know about the user's project.
import { errorMessage } from '@millrace/core';
import { existsSync, statSync } from 'node:fs';
import { basename, isAbsolute, relative, resolve, sep } from 'node:path';
import { usageError } from '../errors.js';
import { readJsonFile } from '../installation.js';

type Dependencies = Readonly<Record<string, string>>;

export interface Project {
  readonly name: string;
  /** The path of the pipeline's module. It starts with `./`, so that no program takes it for an option. */
  readonly module: string;
  readonly isTypeScript: boolean;
  readonly hasTsconfig: boolean;
  readonly hasLockfile: boolean;
  /** The devDependencies that the pod cannot run without. */
  readonly neededDevDependencies: Dependencies;
  readonly warnings: readonly string[];
}

/** The path from the current folder, with slashes, if it lies inside. */
export function insideProject(path: string): string | undefined {
  const inside = relative('.', path);
  return inside.split(sep)[0] === '..' || isAbsolute(inside) ? undefined : inside.replaceAll(sep, '/');
}

function readManifest(): { name?: unknown; dependencies?: Dependencies; devDependencies?: Dependencies } {
  if (!existsSync('package.json'))
    throw usageError(`${resolve()} has no package.json. Run this in the folder of the pipeline's project.`);
  try {
    return { ...readJsonFile<object>('package.json') };
  } catch (error) {
    throw usageError(`Cannot read ${resolve('package.json')}: ${errorMessage(error)}.`);
  }
}

/** Whether a dependency comes from a path that a Docker build cannot see. */
function isOutsideBuild(specifier: string): boolean {
  if (specifier.startsWith('git+file:')) return true;
  const [, path] = /^(?:file:|(?=[./]))(.+)$/.exec(specifier) ?? [];
  return path !== undefined && (isAbsolute(path) || insideProject(path) === undefined);
}

function listWarnings(needed: readonly string[], installed: Dependencies, hasLockfile: boolean): string[] {
  const warnings: string[] = [];
  for (const name of needed) {
    if (installed[name] === undefined)
      warnings.push(`The image will lack ${name}, since package.json does not list it. Run: npm install ${name}`);
  }
  for (const [name, specifier] of Object.entries(installed)) {
    if (isOutsideBuild(specifier))
      warnings.push(
        `The image cannot be built yet: ${name} is installed from a path that the build cannot see. ` +
          'Put its tarball (from "npm pack") in this folder, and run: npm install ./THAT-FILE.tgz',
      );
  }
  if (!hasLockfile)
    warnings.push(
      'There is no package-lock.json, so the image may get other versions than you tested. ' +
        'Run "npm install", and then this command again.',
    );
  return warnings;
}

export function readProject(modulePath: string): Project {
  const { name, dependencies = {}, devDependencies = {} } = readManifest();
  const module = insideProject(modulePath);
  if (module === undefined)
    throw usageError(
      `${resolve(modulePath)} is outside ${resolve()}, which is what goes into the image. ` +
        `Run this in the folder of the pipeline's project.`,
    );
  if (!statSync(modulePath, { throwIfNoEntry: false })?.isFile())
    throw usageError(
      `There is no file ${resolve(modulePath)}. ` +
        `Name the pipeline's module, as in "millrace deploy kubernetes src/main.ts".`,
    );

  const isTypeScript = /\.[cm]?tsx?$/.test(module);
  const needed = ['millrace', ...(isTypeScript ? ['tsx'] : [])].filter((each) => dependencies[each] === undefined);
  const neededDevDependencies = Object.fromEntries(
    Object.entries(devDependencies).filter(([each]) => needed.includes(each)),
  );
  const hasLockfile = existsSync('package-lock.json') || existsSync('npm-shrinkwrap.json');
  const warnings = listWarnings(needed, { ...dependencies, ...neededDevDependencies }, hasLockfile);
  return {
    name: typeof name === 'string' ? name : basename(resolve()),
    module: `./${module}`,
    isTypeScript,
    hasTsconfig: existsSync('tsconfig.json'),
    hasLockfile,
    neededDevDependencies,
    warnings,
  };
}
