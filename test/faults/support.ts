import { DuckDBConnection } from '@duckdb/node-api';
import type { Destination, Pipeline, PipelineError } from 'millrace';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished, vi } from 'vitest';

export const range = (count: number, from = 0) => Array.from({ length: count }, (_, index) => from + index);

export const rowsOf = (...ids: number[]) => ids.map((id) => ({ id }));

export const column = async (pipe: Pipeline, sql: string) =>
  (await pipe.query(sql)).map((row) => Object.values(row)[0]);

export const idsIn = (pipe: Pipeline, table = 't') => column(pipe, `SELECT id FROM ${table} ORDER BY id`);

export const failureOf = (run: Promise<unknown>) =>
  run.then<never, PipelineError>(
    () => Promise.reject(new Error('The run was meant to fail.')),
    (error) => error,
  );

/** The folders of the packages that have a status. */
export function packagesIn(workDir: string, status: string) {
  const folders = readdirSync(workDir).map((name) => join(workDir, name, status));
  return folders
    .filter((folder) => existsSync(folder))
    .flatMap((folder) =>
      readdirSync(folder)
        .sort()
        .map((loadId) => join(folder, loadId)),
    );
}

interface Fault {
  when: 'before the commit' | 'while publishing' | 'after the commit';
  isTransient?: boolean;
}

/** The same destination, whose next commits can be made to fail. */
export function failingCommits(inner: Destination) {
  let faults: Fault[] = [];
  const destination: Destination = {
    ...inner,
    isTransient: (error) => (error as { isTransient?: boolean }).isTransient ?? inner.isTransient(error),
    async connect(options) {
      const client = await inner.connect(options);
      const commit = client.commit.bind(client);
      client.commit = async (load, signal) => {
        const fault = faults.shift();
        const fail = async (when: Fault['when']) => {
          if (fault?.when === when) throw Object.assign(new Error('planned'), { isTransient: fault.isTransient });
        };
        await fail('before the commit');
        await commit({ ...load, verify: () => fail('while publishing').then(() => load.verify()) }, signal);
        await fail('after the commit');
      };
      return client;
    },
  };
  return { destination, failNext: (...next: Fault[]) => void (faults = next) };
}

/** Calls `before` ahead of each statement that DuckDB runs, until the test ends or the result is called. */
export function beforeStatements(before: (sql: string) => unknown) {
  const run = Reflect.get(DuckDBConnection.prototype, 'run');
  const spy = vi.spyOn(DuckDBConnection.prototype, 'run').mockImplementation(async function (
    this: DuckDBConnection,
    sql,
    ...rest
  ) {
    await before(sql);
    return run.call(this, sql, ...rest);
  });
  onTestFinished(() => spy.mockRestore());
  return () => spy.mockRestore();
}

/** A promise that is resolved from outside. */
export function gate() {
  let open!: () => void;
  return { opened: new Promise<void>((resolve) => (open = resolve)), open: () => open() };
}

/** Starts one of the programs of `programs.mjs`. `launcher` is the command that runs the file. */
export function startProgram(
  program: string,
  place: { file: string; workDir: string },
  { env = {}, launcher = [process.execPath], name = 'test' } = {},
) {
  const job = JSON.stringify({ program, name, file: place.file, workDir: place.workDir });
  const child = spawn(
    launcher[0],
    [...launcher.slice(1), fileURLToPath(new URL('programs.mjs', import.meta.url)), job],
    { env: { ...process.env, ...env } },
  );
  const output = { stdout: '', stderr: '' };
  const waiting = gate();
  child.stdout.on('data', (text) => (output.stdout += text).includes('waiting') && waiting.open());
  child.stderr.on('data', (text) => (output.stderr += text));
  const ended = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  onTestFinished(async () => {
    child.stdin.destroy();
    child.kill('SIGKILL');
    await ended;
  });
  return { child, ended, isWaiting: Promise.race([waiting.opened, ended]) };
}
