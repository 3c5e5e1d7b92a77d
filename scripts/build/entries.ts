import { readFileSync } from 'node:fs';

interface Manifest {
  exports: Record<string, string | { default: string }>;
  bin: Record<string, string>;
  dependencies: Record<string, string>;
  peerDependencies?: Record<string, string>;
}

const manifest = JSON.parse(readFileSync('package.json', 'utf8')) as Manifest;

function entryNames(targets: Manifest['exports']): string[] {
  const paths = Object.values(targets).map((target) => (typeof target === 'string' ? target : target.default));
  return paths.flatMap((path) => /^(?:\.\/)?dist\/(.+)\.js$/.exec(path)?.[1] ?? []);
}

/** Each `dist/NAME.js` that package.json names is built from `src/NAME.ts`. */
export const LIBRARY_ENTRIES: string[] = entryNames(manifest.exports);
export const COMMAND_ENTRIES: string[] = entryNames(manifest.bin);

/** The packages that users have beside Millrace. */
export const EXTERNAL_PACKAGES: string[] = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });
