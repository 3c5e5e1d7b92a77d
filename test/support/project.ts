import { duckdb, pipeline, type PipelineOptions } from 'millrace';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';

/** A folder that goes when the test ends. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'millrace-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** A quiet pipeline into a DuckDB file of its own. `open` makes another on the same file, as a later process would. */
export function project(options: Partial<PipelineOptions> = {}) {
  const folder = tempFolder();
  const file = join(folder, 'test.duckdb');
  const workDir = join(folder, 'work');
  const open = (more: Partial<PipelineOptions> = {}) =>
    pipeline({ name: 'test', destination: duckdb(file), workDir, progress: false, ...options, ...more });
  const write = (name: string, content: string | Uint8Array) => {
    const path = join(folder, 'data', name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
    return path;
  };
  return { folder, file, workDir, data: join(folder, 'data'), write, open, pipe: open() };
}

/** The same in memory, which is much quicker to open. */
export const memoryProject = (options: Partial<PipelineOptions> = {}) =>
  project({ destination: duckdb(':memory:'), ...options });
