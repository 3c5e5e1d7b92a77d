// Not a server, but a library whose own install downloads a binary or compiles all of DuckDB. Here only its thin
// Node binding is compiled, against the same DuckDB as its makers publish it on npm.
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { cached, fromDebian, fromNpm, run } from '../support/install.mjs';

const VERSION = '1.4.2';
const BINDINGS = `@duckdb/node-bindings-linux-${process.arch}`;
/** Under its usual name, the loader would take it for the library that Millrace uses. */
const LIBRARY = 'libduckdb-old.so';

/** As one unit, DuckDB's headers are compiled once. Two of the files declare one name. */
const SOURCE = [
  ...['duckdb_node', 'connection', 'data_chunk', 'statement', 'utils'].map((name) => `#include "${name}.cpp"`),
  '#define NodeReplacementScanData DatabaseReplacementScanData',
  '#include "database.cpp"',
].join('\n');

function build(modules, folder) {
  fromDebian(['g++', 'patchelf'], () =>
    ['g++', 'patchelf'].every((program) => spawnSync(program, ['--version']).status === 0),
  );
  mkdirSync(folder);
  copyFileSync(join(modules, BINDINGS, 'libduckdb.so'), join(folder, LIBRARY));
  run('patchelf', ['--set-soname', LIBRARY, join(folder, LIBRARY)]);
  writeFileSync(join(folder, 'binding.cpp'), SOURCE);
  const sources = join(modules, 'duckdb/src');
  const includes = [
    sources,
    join(sources, 'duckdb/src/include'),
    join(modules, 'node-addon-api'),
    join(dirname(process.execPath), '../include/node'),
  ];
  const flags = [
    '-std=c++17',
    '-O0',
    '-w',
    '-shared',
    '-fPIC',
    '-DNAPI_VERSION=6',
    ...includes.map((path) => `-I${path}`),
  ];
  run('g++', [...flags, 'binding.cpp', LIBRARY, `-Wl,-rpath,${folder}`, '-o', 'duckdb.node'], { cwd: folder });
}

export function install() {
  const folder = fromNpm('duckdb-async', [`duckdb-async@${VERSION}`, `${BINDINGS}@${VERSION}-r.1`]);
  const modules = join(folder, 'node_modules');
  const built = cached('duckdb-async-binding', [VERSION, SOURCE], (target) => build(modules, target));
  const place = join(modules, 'duckdb/lib/binding');
  if (!existsSync(place)) symlinkSync(built, place);
  return folder;
}

export const start = () => ({ module: join(install(), 'node_modules/duckdb-async') });
