import { defineResource, defineSource, duckdb, pipeline } from 'millrace';
import { execFile } from 'node:child_process';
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
  const withEnv = (env) => (...args: string[]) =>
    new Promise<{ status: unknown; out: string; error: string }>((resolve) => {
      execFile(process.execPath, [BIN, ...args], { cwd: folder, env: { ...process.env, ...env } }, (failure, out, error) => resolve({ status: failure?.code ?? 0, out, error }));
    });
  const cli = withEnv({});
  const json = async (...args: string[]) => JSON.parse((await cli(...args, '--json')).out);
  const tables = async () => (await open().query(`SELECT table_name AS name FROM duckdb_tables() WHERE NOT starts_with(name, '_mr_') ORDER BY 1`)).map(({ name }) => name);

  /** Leaves a package that was set aside, and gives its load id. */
  async function failLoad(rows: object[], options, more = {}): Promise<string> {
    const real = duckdb(file);
    const connect = async (given) => Object.assign(await real.connect(given), { commit: () => Promise.reject(new Error('The server said no')) });
    const error = await open({ destination: { ...real, connect }, ...more }).run(rows, options).catch((failure) => failure);
    return /millrace retry (\S+)"/.exec(error.message)![1];
  }
  return { folder, file, workDir, open, pipe: open(), cli, withEnv, json, tables, failLoad };
}

export const shop = () =>
  defineSource({ name: 'api' }, [
    defineResource({ name: 'orders', incremental: { cursor: 'updatedAt' } }, ({ state }) => {
      state.token = 'hunter2';
      return [
        { id: 1, updatedAt: '2025-03-01T10:00:00.123456Z', buyer: { 'Post Code': '0150' }, lineItems: [{ sku: 'a' }, { sku: 'b' }] },
        { id: 2, updatedAt: '2025-03-02T10:00:00.654321Z', buyer: { 'Post Code': '5003' }, lineItems: [{ sku: 'c' }] },
      ];
    }),
    defineResource({ name: 'users', writeDisposition: 'replace' }, () => [{ id: 1 }]),
  ]);
