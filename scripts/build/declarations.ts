// Gathers the declarations that the public entries reach, and makes their imports of workspaces relative.
import { readFileSync } from 'node:fs';
import { posix, resolve } from 'node:path';
import { LIBRARY_ENTRIES } from './entries.js';
import type { OutputFiles } from './output.js';

const SPECIFIER = /(?<=\b(?:from |import |import\()['"])(?:\.\.?|@millrace)\/[^'"]+/g;
const COMMENT_LINE = /^\s*(?:\/\*|\*)/;

/** The module behind `@millrace/NAME` or `@millrace/NAME/PATH`. */
function resolveWorkspace(specifier: string): string {
  const [, name, ...path] = specifier.split('/');
  return `packages/${name}/src/${path.join('/') || 'index'}.js`;
}

/** A package's `build` script writes its declarations to its own dist/, and `build:entries` writes those of src/. */
function readEmitted(declaration: string): string {
  const path = declaration.replace(/^src\//, '.cache/entries/').replace(/^(packages\/[^/]+)\/src\//, '$1/dist/');
  return readFileSync(path, 'utf8');
}

/** `module` is a path from the root as an import spells it, such as `src/index.js`. */
function collect(module: string, files: OutputFiles): void {
  const declaration = module.replace(/\.js$/, '.d.ts');
  const output = resolve('dist/types', declaration);
  if (files.has(output)) return;

  const folder = posix.dirname(module);
  const imported: string[] = [];
  const relink = (specifier: string): string => {
    const target = specifier.startsWith('.') ? posix.join(folder, specifier) : resolveWorkspace(specifier);
    imported.push(target);
    const path = posix.relative(folder, target);
    return path.startsWith('../') ? path : `./${path}`;
  };
  const lines = readEmitted(declaration).split('\n');
  files.set(output, lines.map((line) => (COMMENT_LINE.test(line) ? line : line.replace(SPECIFIER, relink))).join('\n'));
  for (const target of imported) collect(target, files);
}

export function collectDeclarations(): OutputFiles {
  const files: OutputFiles = new Map();
  for (const name of LIBRARY_ENTRIES) {
    collect(`src/${name}.js`, files);
    for (const extension of ['d.ts', 'd.cts'])
      files.set(resolve(`dist/${name}.${extension}`), `export * from './types/src/${name}.js';\n`);
  }
  // Both kinds of module may import CommonJS, so one set of declarations serves `import` and `require`.
  files.set(resolve('dist/types/package.json'), '{ "type": "commonjs" }\n');
  return files;
}
