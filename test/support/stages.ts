import type { PipelineOptions } from 'millrace';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { memoryProject } from './project.js';
import { comparableTables } from './tables.js';

/** The root rows of the pending packages that DuckDB placed, which are the parts that count their ids from 0. */
export function rowsInDuckDB(workDir: string): number {
  const manifests = readdirSync(workDir, { recursive: true, encoding: 'utf8' }).filter((name) =>
    name.endsWith('manifest.json'),
  );
  const parts = manifests.flatMap((name) =>
    JSON.parse(readFileSync(join(workDir, name), 'utf8')).writes.flatMap((write: any) => write.parts[0]),
  );
  return parts.reduce((sum, part) => sum + (part.firstIds ? part.rows : 0), 0);
}

/** Loads data into the table `t` of a new database, and tells which route it took. */
export async function loadByStages(data: object, options: object = {}, settings: Partial<PipelineOptions> = {}) {
  const { pipe, workDir } = memoryProject(settings);
  await pipe.extract(data, { table: 't', ...options });
  const rows = rowsInDuckDB(workDir);
  await pipe.normalize();
  await pipe.load();
  return { tables: await comparableTables(pipe), rowsInDuckDB: rows };
}
