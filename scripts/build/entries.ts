import { readFileSync } from 'node:fs';

interface Manifest {
  exports: Record<string, string>;
  bin: Record<string, string>;
  dependencies: Record<string, string>;
  peerDependencies?: Record<string, string>;
}

const manifest = JSON.parse(readFileSync('package.json', 'utf8')) as Manifest;

function entryNames(targets: Record<string, string>): string[] {
  return Object.values(targets).flatMap((target) => /^(?:\.\/)?dist\/(.+)\.js$/.exec(target)?.[1] ?? []);
}

/** Each `dist/NAME.js` that package.json names is built from `src/NAME.ts`. */
export const LIBRARY_ENTRIES: string[] = entryNames(manifest.exports);
export const COMMAND_ENTRIES: string[] = entryNames(manifest.bin);

/** The packages that users have beside Millrace. */
export const EXTERNAL_PACKAGES: string[] = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });
