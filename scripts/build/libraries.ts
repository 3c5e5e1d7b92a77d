// To import a CommonJS library, Node first reads and lexes it, and every file that it re-exports, in search of names.
// For DuckDB that adds over 100 ms to every run. So the bundle imports such a library as `#libraries/NAME`, which
// package.json's "imports" maps to one of two small files: for bundlers, one that re-exports it, and for Node, one that
// requires it, so that Node never starts its lexer. The module is the same either way, so users' own imports share its classes.
import type { Plugin } from 'esbuild';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import type { OutputFiles } from './output.js';

/** The source imports only the default export of these. */
const IMPORTED_AS_DEFAULT = ['@duckdb/node-bindings', 'picomatch'];
const SLOW_TO_IMPORT = [
  '@duckdb/node-api',
  'csv-parse',
  'fastest-levenshtein',
  'reflect-metadata',
  'rxjs',
  'snappy',
  ...IMPORTED_AS_DEFAULT,
];

const require = createRequire(import.meta.url);

const toFileName = (library: string): string => library.replace('@', '').replace('/', '-');

export const importByAlias: Plugin = {
  name: 'import-by-alias',
  setup(build) {
    build.onResolve({ filter: /^[@\w]/ }, ({ path }) =>
      SLOW_TO_IMPORT.includes(path) ? { path: `#libraries/${toFileName(path)}`, external: true } : undefined,
    );
  },
};

/** The files that the aliases lead to. */
export function generateAliasFiles(): OutputFiles {
  const files: OutputFiles = new Map();
  for (const library of SLOW_TO_IMPORT) {
    const isDefault = IMPORTED_AS_DEFAULT.includes(library);
    const names = Object.keys(require(library) as object).filter((name) => name !== 'default');
    const forNode = [
      "import { createRequire } from 'node:module';",
      // A tracer of files, such as Next.js's, follows `require` only by a name of its own.
      'const require = createRequire(import.meta.url);',
      `const library = require('${library}');`,
      isDefault ? 'export default library;' : `export const { ${names.join(', ')} } = library;`,
    ];
    const path = resolve('dist/libraries', toFileName(library));
    files.set(`${path}.node.js`, `${forNode.join('\n')}\n`);
    files.set(`${path}.js`, `export ${isDefault ? '{ default }' : '*'} from '${library}';\n`);
  }
  return files;
}
