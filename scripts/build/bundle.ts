// Bundles the private workspaces. The libraries that users install beside Millrace stay imports.
import { build, type BuildOptions } from 'esbuild';
import { resolve } from 'node:path';
import { COMMAND_ENTRIES, EXTERNAL_PACKAGES, LIBRARY_ENTRIES } from './entries.js';
import { importByAlias } from './libraries.js';
import type { OutputFiles } from './output.js';
import { keepStartupTogether } from './startup-chunk.js';

const FOR_NODE: BuildOptions = { platform: 'node', sourcemap: true, external: EXTERNAL_PACKAGES };

async function bundle(options: BuildOptions): Promise<OutputFiles> {
  const { outputFiles, metafile } = await build({
    ...options,
    bundle: true,
    target: 'node20',
    metafile: true,
    write: false,
    logLevel: 'warning',
  }).catch(() => process.exit(1)); // esbuild has printed the errors.

  const undeclared = Object.keys(metafile.inputs).find((path) => path.includes('node_modules/'));
  if (undeclared)
    throw new Error(`${undeclared} would be copied into the bundle. Add its package to the root's "dependencies".`);
  return new Map(outputFiles.map(({ path, text }) => [path, text]));
}

/** The entries share chunks, so each class exists once. What the source loads by `import()` is a chunk of its own. */
export function bundleModules(): Promise<OutputFiles> {
  return bundle({
    ...FOR_NODE,
    entryPoints: [...LIBRARY_ENTRIES, ...COMMAND_ENTRIES].map((name) => `src/${name}.ts`),
    outdir: 'dist',
    chunkNames: 'chunks/[name]-[hash]',
    format: 'esm',
    splitting: true,
    plugins: [importByAlias, keepStartupTogether],
  });
}

/**
 * What `require` gets: one file with every entry, whose modules each run on first use. Without it, tsx would turn the
 * ES modules into CommonJS but leave their `import()` as it is, and a chunk that came that way would bring second
 * copies of the shared ones, with their own classes and their own list of secrets.
 */
export async function bundleCommonJs(): Promise<OutputFiles> {
  const loaders = LIBRARY_ENTRIES.map((name) => `exports['${name}'] = () => require('./src/${name}.ts');`);
  const files = await bundle({
    ...FOR_NODE,
    stdin: { contents: loaders.join('\n'), resolveDir: '.' },
    outfile: 'dist/commonjs.cjs',
    format: 'cjs',
    sourcesContent: false,
    define: { 'import.meta.url': 'importMetaUrl' },
    banner: { js: "'use strict';\nconst importMetaUrl = require('node:url').pathToFileURL(__filename).href;" },
  });
  for (const name of LIBRARY_ENTRIES)
    files.set(resolve(`dist/${name}.cjs`), `module.exports = require('./commonjs.cjs')['${name}']();\n`);
  return files;
}

/** Temporal bundles the workflows again for its sandbox, where no chunk that imports from Node may go. */
export function bundleWorkflows(): Promise<OutputFiles> {
  return bundle({
    entryPoints: { 'temporal-workflows': 'packages/temporal/src/workflows.ts' },
    outdir: 'dist',
    format: 'esm',
    external: ['@temporalio/workflow'],
  });
}
