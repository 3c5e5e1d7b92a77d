// The cases here follow a pipeline over several runs. Each file's function is called once for each destination.
import { tableFromJSON } from 'apache-arrow';
import { filesystem, pipeline, readCsv, readJsonl, type Pipeline, type PipelineOptions } from 'millrace';
import { randomBytes } from 'node:crypto';
import { mkdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tempFolder } from '../support/project.js';

export interface Target {
  destination(folder: string): any;
  /** Whether it has `merge` and `scd2`. */
  merges: boolean;
  /** For runs that are done elsewhere: a pipeline named `shop` with an empty dataset. */
  remote?(): Promise<{ pipe: Pipeline; dataset: string }>;
}

let clock = Date.UTC(2025, 0, 1) / 1000;

/** A pipeline with a dataset of its own. */
export async function setUp(target: Target, options: Partial<PipelineOptions> = {}) {
  const folder = tempFolder();
  const destination = await target.destination(folder);
  const remote = await target.remote?.();
  const dataset = remote?.dataset ?? `life_${randomBytes(6).toString('hex')}`;
  const open = (more: Partial<PipelineOptions> = {}) =>
    pipeline({
      name: 'shop',
      destination,
      dataset,
      workDir: join(folder, 'work'),
      progress: false,
      ...options,
      ...more,
    });
  const pipe = remote?.pipe ?? open();
  const data = join(folder, 'data');
  mkdirSync(data);
  return {
    pipe,
    open,
    data,
    place: { name: 'shop', destination, dataset, workDir: join(folder, 'work') },
    /** Each write gets a later time, as an upload would. */
    write: (name: string, content: string | Uint8Array) => {
      writeFileSync(join(data, name), content);
      utimesSync(join(data, name), ++clock, clock);
    },
    /** The sorted values of some columns, each row's joined by a colon. */
    read: async (table: string, columns = 'id', where = '1 = 1') => {
      const rows = await pipe.query(`SELECT ${columns} FROM ${table} WHERE ${where}`);
      return rows.map((row) => Object.values(row).map(String).join(':')).sort();
    },
  };
}

/** Ways to give the same rows. DuckDB reads the CSV file by itself. */
export const ROUTES: Record<string, (rows: object[]) => any> = {
  rows: (rows) => [rows],
  arrow: (rows) => (rows.length > 0 ? tableFromJSON(rows as Record<string, unknown>[]) : []),
  jsonl(rows) {
    const folder = tempFolder();
    const lines = rows.map((row) => JSON.stringify(row));
    writeFileSync(join(folder, 'rows.jsonl'), `${lines.join('\n')}\n`);
    return filesystem({ bucketUrl: folder }).pipe(readJsonl());
  },
  csv(rows) {
    const folder = tempFolder();
    const keys = [...new Set(rows.flatMap((row) => Object.keys(row)))];
    const lines = rows.map((row) => keys.map((key) => (row[key] === null ? '' : JSON.stringify(row[key]))).join(','));
    writeFileSync(join(folder, 'rows.csv'), `${[keys.join(','), ...lines].join('\n')}\n`);
    return filesystem({ bucketUrl: folder }).pipe(readCsv());
  },
};
