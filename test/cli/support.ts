import { defineResource, defineSource, duckdb, pipeline } from 'millrace';
import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { tempFolder } from '../support/project.js';

export const BIN = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));

/** A folder with `shop.duckdb` and `.millrace`, and the built command run in it without a terminal. */
export function shopFolder() {
  const folder = tempFolder();
  const file = join(folder, 'shop.duckdb');
  const workDir = join(folder, '.millrace');
  const open = (more = {}) => pipeline({ name: 'shop', destination: duckdb(file), workDir, progress: false, ...more });
  const withEnv =
    (env) =>
    (...args: string[]) =>
      new Promise<{ status: unknown; out: string; error: string }>((resolve) => {
        execFile(
          process.execPath,
          [BIN, ...args],
          { cwd: folder, env: { ...process.env, ...env } },
          (failure, out, error) => resolve({ status: failure?.code ?? 0, out, error }),
        );
      });
  const cli = withEnv({});
  const json = async (...args: string[]) => JSON.parse((await cli(...args, '--json')).out);
  const tables = async () =>
    (
      await open().query(
        `SELECT table_name AS name FROM duckdb_tables() WHERE NOT starts_with(name, '_mr_') ORDER BY 1`,
      )
    ).map(({ name }) => name);

  /** Leaves a package that was set aside, and gives its load id. */
  async function failLoad(rows: object[], options, more = {}): Promise<string> {
    const real = duckdb(file);
    const connect = async (given) =>
      Object.assign(await real.connect(given), { commit: () => Promise.reject(new Error('The server said no')) });
    const error = await open({ destination: { ...real, connect }, ...more })
      .run(rows, options)
      .catch((failure) => failure);
    return /millrace retry (\S+)"/.exec(error.message)![1];
  }
  return { folder, file, workDir, open, pipe: open(), cli, withEnv, json, tables, failLoad };
}

/** The same with a config, whose code may use the exports of Millrace that are named here. */
export function configuredFolder(code: string) {
  const project = shopFolder();
  mkdirSync(join(project.folder, 'node_modules'));
  symlinkSync(join(BIN, '../..'), join(project.folder, 'node_modules/millrace'));
  const imports = `
    import { defineConfig, defineResource, defineSource, duckdb, files, postgres, secret } from 'millrace';
    import { readFileSync } from 'node:fs';`;
  writeFileSync(join(project.folder, 'millrace.config.mjs'), imports + code);
  return project;
}

export const shop = () =>
  defineSource({ name: 'api' }, [
    defineResource({ name: 'orders', incremental: { cursor: 'updatedAt' } }, ({ state }) => {
      state.token = 'hunter2';
      return [
        {
          id: 1,
          updatedAt: '2025-03-01T10:00:00.123456Z',
          buyer: { 'Post Code': '0150' },
          lineItems: [{ sku: 'a' }, { sku: 'b' }],
        },
        { id: 2, updatedAt: '2025-03-02T10:00:00.654321Z', buyer: { 'Post Code': '5003' }, lineItems: [{ sku: 'c' }] },
      ];
    }),
    defineResource({ name: 'users', writeDisposition: 'replace' }, () => [{ id: 1 }]),
  ]);

/** The files of a working folder's traces, oldest first. */
export const traceFiles = (workDir: string) =>
  readdirSync(workDir, { recursive: true, encoding: 'utf8' })
    .filter((name) => /traces.*\.json$/.test(name))
    .map((name) => join(workDir, name))
    .sort();

/** Edits a stored trace, for what would take a long run to bring about. */
export function editTrace(file: string, edit: (trace: any) => void) {
  const trace = JSON.parse(readFileSync(file, 'utf8'));
  edit(trace);
  writeFileSync(file, JSON.stringify(trace));
}

/** Makes a trace's first resource into 200, one after the other for three hours. The hundredth is the slowest. */
export function enlarge(trace) {
  const names = Array.from({ length: 200 }, (_, at) => `warehouse_inventory_movements_by_region_and_day_${at}`);
  const stages = trace.spans.slice(0, 3);
  const large = {
    rows: 123_456_789,
    bytes: 987e9,
    files: 7400,
    peakMemoryBytes: 1020 * 2 ** 20,
    peakStorageBytes: 88e9,
  };
  trace.seconds = 0;
  trace.spans = names.flatMap((resource, at) =>
    stages.map((span) => {
      const seconds = at === 100 ? 600 : 15;
      return {
        ...span,
        ...large,
        resource,
        seconds,
        cpuSeconds: seconds * 1.5,
        start: (trace.seconds += seconds) - seconds,
      };
    }),
  );
  trace.tables = names.map((name) => ({ ...trace.tables[0], ...large, name, resource: name }));
  trace.schemaChanges = names.map((table) => ({ table, change: 'new table' }));
  trace.samples = names.map((_, at) => ({
    at: (trace.seconds * (at + 1)) / 200,
    memoryBytes: 4e8 + (at % 7) * 5e7,
    storageBytes: (at % 5) * 2e10,
    cpuSeconds: at * 80,
  }));
}
