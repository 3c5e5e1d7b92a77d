import type { Plugin } from 'esbuild';
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);

/**
 * Has the bundle load these CommonJS packages with `require`. To `import` one, Node first reads and lexes every file
 * that it re-exports, in search of names. The module is the same either way, so users' own imports share its classes.
 */
export function loadWithRequire(packages: readonly string[]): Plugin {
  return {
    name: 'load-with-require',
    setup(build) {
      build.onResolve({ filter: /^[@\w]/ }, ({ path }) =>
        packages.includes(path) ? { path, namespace: 'require' } : undefined,
      );
      build.onLoad({ filter: /./, namespace: 'require' }, ({ path }) => {
        const names = Object.keys(require(path) as object).filter((name) => name !== 'default');
        const lines = [
          "import { createRequire } from 'node:module';",
          `const library = createRequire(import.meta.url)(${JSON.stringify(path)});`,
          'export default library;',
          'const member = (name) => library[name];',
          ...names.map((name) => `export const ${name} = /* @__PURE__ */ member('${name}');`),
        ];
        return { contents: lines.join('\n') };
      });
    },
  };
}
