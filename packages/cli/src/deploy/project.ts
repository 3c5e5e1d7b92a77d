// The user's project, as far as an image of it needs to know.
import { errorMessage } from '@millrace/core';
import { existsSync, statSync } from 'node:fs';
import { basename, isAbsolute, relative, resolve, sep } from 'node:path';
import { readJsonFile } from '../installation.js';
import { refusal } from '../target/find.js';

type Dependencies = Readonly<Record<string, string>>;

export interface Project {
  readonly name: string;
  /** Starts with `./`, so that no program takes it for an option. */
  readonly module: string;
  readonly isTypeScript: boolean;
  readonly hasTsconfig: boolean;
  readonly hasLockfile: boolean;
  /** The devDependencies that the pod cannot run without. */
  readonly promoted: Dependencies;
  readonly warnings: readonly string[];
}

/** The path from the current folder, with slashes, if it lies inside. */
export function insideProject(path: string): string | undefined {
  const inside = relative('.', path);
  return inside.split(sep)[0] === '..' || isAbsolute(inside) ? undefined : inside.replaceAll(sep, '/');
}

function readManifest(): { name?: unknown; dependencies?: Dependencies; devDependencies?: Dependencies } {
  if (!existsSync('package.json'))
    throw refusal(`${resolve()} has no package.json. Run this in the folder of the pipeline's project.`);
  try {
    return { ...readJsonFile<object>('package.json') };
  } catch (error) {
    throw refusal(`Cannot read ${resolve('package.json')}: ${errorMessage(error)}.`);
  }
}

function isOutOfReach(specifier: string): boolean {
  const [, path] = /^(?:file:|(?=[./]))(.+)$/.exec(specifier) ?? [];
  return (
    specifier.startsWith('git+file:') || (path !== undefined && (isAbsolute(path) || insideProject(path) === undefined))
  );
}

export function readProject(modulePath: string): Project {
  const { name, dependencies = {}, devDependencies = {} } = readManifest();
  const module = insideProject(modulePath);
  if (module === undefined)
    throw refusal(
      `${resolve(modulePath)} is outside ${resolve()}, which is what goes into the image. Run this in the folder of the pipeline's project.`,
    );
  if (!statSync(modulePath, { throwIfNoEntry: false })?.isFile())
    throw refusal(
      `There is no file ${resolve(modulePath)}. Name the pipeline's module, as in "millrace deploy kubernetes src/main.ts".`,
    );

  const isTypeScript = /\.[cm]?tsx?$/.test(module);
  const needed = ['millrace', ...(isTypeScript ? ['tsx'] : [])].filter((each) => dependencies[each] === undefined);
  const promoted = Object.fromEntries(Object.entries(devDependencies).filter(([each]) => needed.includes(each)));
  const hasLockfile = existsSync('package-lock.json') || existsSync('npm-shrinkwrap.json');
  const warnings = [
    ...needed
      .filter((each) => !(each in promoted))
      .map((each) => `The image will lack ${each}, since package.json does not list it. Run: npm install ${each}`),
    ...Object.entries({ ...dependencies, ...promoted })
      .filter(([, specifier]) => isOutOfReach(specifier))
      .map(
        ([each]) =>
          `The image cannot be built yet: ${each} is installed from a path that the build cannot see. Put its tarball (from "npm pack") in this folder, and run: npm install ./THAT-FILE.tgz`,
      ),
    ...(hasLockfile
      ? []
      : [
          'There is no package-lock.json, so the image may get other versions than you tested. Run "npm install", and then this command again.',
        ]),
  ];
  return {
    name: typeof name === 'string' ? name : basename(resolve()),
    module: `./${module}`,
    isTypeScript,
    hasTsconfig: existsSync('tsconfig.json'),
    hasLockfile,
    promoted,
    warnings,
  };
}
