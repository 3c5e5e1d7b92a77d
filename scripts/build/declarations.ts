// Writes the declarations that the public entries reach, with imports of workspaces made relative.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, posix, resolve } from 'node:path';
import { TSC } from '../tsc.js';
import { LIBRARY_ENTRIES } from './entries.js';
import { writeOutput } from './output.js';

const SPECIFIER = /(?<=\b(?:from |import |import\()['"])(?:\.\.?|@millrace)\/[^'"]+/g;
const COMMENT_LINE = /^\s*(?:\/\*|\*)/;

const emitted = mkdtempSync(join(tmpdir(), 'millrace-types-'));
const files = new Map<string, string>();

/** The file behind `@millrace/NAME` or `@millrace/NAME/PATH`. */
function workspaceModule(specifier: string): string {
  const [, name, ...path] = specifier.split('/');
  return `packages/${name}/src/${path.join('/') || 'index'}.js`;
}

/** `module` is a path from the root as an import spells it, such as `src/index.js`. */
function collect(module: string): void {
  const declaration = module.replace(/\.js$/, '.d.ts');
  const output = resolve('dist/types', declaration);
  if (files.has(output)) return;
  const folder = posix.dirname(module);
  const imported: string[] = [];
  const relink = (specifier: string): string => {
    const target = specifier.startsWith('.') ? posix.join(folder, specifier) : workspaceModule(specifier);
    imported.push(target);
    return posix.relative(folder, target).replace(/^(?!\.\.\/)/, './');
  };
  const lines = readFileSync(join(emitted, declaration), 'utf8').split('\n');
  files.set(output, lines.map((line) => (COMMENT_LINE.test(line) ? line : line.replace(SPECIFIER, relink))).join('\n'));
  imported.forEach(collect);
}

try {
  // Checking is the job of `npm run typecheck`; an install from git should not wait for it.
  const options = [
    '--noEmit',
    'false',
    '--noCheck',
    '--declaration',
    '--emitDeclarationOnly',
    '--stripInternal',
    '--rootDir',
    '.',
    '--outDir',
    emitted,
  ];
  execFileSync(process.execPath, [TSC, '-p', '.', ...options], { stdio: 'inherit' });
  for (const name of LIBRARY_ENTRIES) {
    collect(`src/${name}.js`);
    files.set(resolve(`dist/${name}.d.ts`), `export * from './types/src/${name}.js';\n`);
  }
  writeOutput(files, /\.d\.ts$/);
} finally {
  rmSync(emitted, { recursive: true });
}
