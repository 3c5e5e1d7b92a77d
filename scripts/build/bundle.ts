// Bundles the private workspaces into dist/. Entries share chunks, so each class exists once.
import { build } from 'esbuild';
import { COMMAND_ENTRIES, EXTERNAL_PACKAGES, LIBRARY_ENTRIES } from './entries.js';
import { loadingChunksAlike } from './lazy-chunks.js';
import { writeOutput } from './output.js';
import { loadWithRequire } from './require-plugin.js';

const { outputFiles, metafile } = await build({
  entryPoints: [...LIBRARY_ENTRIES, ...COMMAND_ENTRIES].map((name) => `src/${name}.ts`),
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  sourcemap: true,
  external: EXTERNAL_PACKAGES,
  plugins: [
    loadWithRequire([
      '@duckdb/node-api',
      '@duckdb/node-bindings',
      'csv-parse',
      'fastest-levenshtein',
      'picomatch',
      'reflect-metadata',
      'rxjs',
      'snappy',
    ]),
  ],
  metafile: true,
  write: false,
  logLevel: 'warning',
}).catch(() => process.exit(1)); // esbuild has printed the errors.

// Temporal bundles the workflows again for its sandbox, where no chunk that imports from Node may go.
const workflows = await build({
  entryPoints: { 'temporal-workflows': 'packages/temporal/src/workflows.ts' },
  outdir: 'dist',
  bundle: true,
  format: 'esm',
  target: 'node20',
  external: ['@temporalio/workflow'],
  write: false,
  logLevel: 'warning',
}).catch(() => process.exit(1));

const undeclared = Object.keys(metafile.inputs).find((path) => path.includes('node_modules/'));
if (undeclared)
  throw new Error(`${undeclared} would be copied into the bundle. Add its package to the root's "dependencies".`);

writeOutput(
  new Map(
    [...outputFiles, ...workflows.outputFiles].map(({ path, text }) => [
      path,
      path.endsWith('.js') ? loadingChunksAlike(text) : text,
    ]),
  ),
  /\.js(\.map)?$/,
);
