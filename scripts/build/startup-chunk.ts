// esbuild gives a chunk of its own to each set of modules that the same entries reach, and it counts every `import()` as
// an entry. That would cut the code that loads at start-up into some fifty files, and Node takes about half a
// millisecond for each. So each `import()` goes through a module that also imports the main entry. They then all reach
// all of that code, which stays together, and which is loaded by then.
import type { Plugin } from 'esbuild';
import { relative, resolve, sep } from 'node:path';

const NAMESPACE = 'late';
const MAIN_ENTRY = 'src/index.ts';
/** Some commands need little of the main entry, and are not to wait for the rest. */
const COMMAND_LINE = resolve('packages/cli') + sep;

export const keepStartupTogether: Plugin = {
  name: 'keep-startup-together',
  setup(build) {
    build.onResolve({ filter: /^(?:\.|@millrace\/)/ }, async ({ path, kind, importer, resolveDir }) => {
      if (kind !== 'dynamic-import' || importer.startsWith(COMMAND_LINE)) return undefined;
      const target = await build.resolve(path, { kind: 'import-statement', resolveDir });
      if (target.errors.length > 0) return { errors: target.errors };
      // The path goes into the source maps, so it must not show where the build ran.
      return { path: relative('.', target.path), namespace: NAMESPACE };
    });
    build.onLoad({ filter: /./, namespace: NAMESPACE }, ({ path }) => ({
      contents: `import './${MAIN_ENTRY}';\nexport * from ${JSON.stringify(`./${path}`)};`,
      resolveDir: resolve('.'),
    }));
  },
};
