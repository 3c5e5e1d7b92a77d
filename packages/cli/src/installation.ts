import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** The copy of Millrace that is running. */
export interface Installation {
  readonly root: string;
  readonly version: string;
  /** The versions of the tools that Millrace is tested with, which new projects get too. */
  readonly devDependencies: Readonly<Record<string, string>>;
}

export function readJsonFile<Shape>(path: string): Shape {
  return JSON.parse(readFileSync(path, 'utf8')) as Shape;
}

export function readInstallation(root: string): Installation {
  const { version, devDependencies } = readJsonFile<Omit<Installation, 'root'>>(join(root, 'package.json'));
  return { root, version, devDependencies };
}
