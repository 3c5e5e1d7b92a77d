import { PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import type { Dataset } from './dataset.js';

export const STAGING_PREFIX = '_mr_staging_';
const CHUNK_BYTES = 2 ** 20;

/** Files that wait for their load's commit, in chunks, in a table that is one pipeline's own. It is there only while it holds some. */
export class Staging {
  private readonly table: string;

  constructor(
    private readonly dataset: Dataset,
    runId: string,
  ) {
    this.table = dataset.table(STAGING_PREFIX + runId);
  }

  async put(loadId: string, path: string, signal: AbortSignal): Promise<string> {
    const { dataset, table } = this;
    const name = randomUUID();
    if (!(await this.exists())) await dataset.inTransaction(() => this.create(), signal);
    await dataset.inTransaction(async () => {
      const add = (number: number, bytes: Buffer): Promise<void> =>
        dataset.run(`INSERT INTO ${table} VALUES ($1, $2, $3, $4)`, [loadId, name, number, bytes]);
      let number = 0;
      for await (const bytes of createReadStream(path, { highWaterMark: CHUNK_BYTES }))
        await add(number++, bytes as Buffer);
      // An empty chunk ends the file, so one that is gone never reads as empty.
      await add(number, Buffer.alloc(0));
    }, signal);
    return name;
  }

  get(name: string, path: string, signal: AbortSignal): Promise<void> {
    return pipeline(this.chunksOf(name), createWriteStream(path), { signal });
  }

  /** Keeps the files of these loads, or with `'others'` of all but these. */
  async keep(which: 'only' | 'others', loadIds: readonly string[]): Promise<void> {
    const { dataset, table } = this;
    if (!(await this.exists())) return;
    const stays = `load_id ${which === 'only' ? 'IN' : 'NOT IN'} (SELECT ${dataset.dialect.listItems('$1')})`;
    const parameters = [JSON.stringify(loadIds)];
    if ((await dataset.select(`SELECT 1 FROM ${table} WHERE ${stays} LIMIT 1`, parameters)).length === 0)
      await dataset.run(`DROP TABLE ${table}`);
    else await dataset.run(`DELETE FROM ${table} WHERE NOT (${stays})`, parameters);
  }

  private async exists(): Promise<boolean> {
    return (await this.dataset.select('SELECT 1 WHERE to_regclass($1) IS NOT NULL', [this.table])).length > 0;
  }

  private async create(): Promise<void> {
    await this.dataset.lock('dataset');
    await this.dataset.create();
    // The files are compressed already.
    const uncompressed = `ALTER TABLE ${this.table} ALTER bytes SET STORAGE EXTERNAL`;
    await this.dataset.run(
      `CREATE TABLE ${this.table} (load_id text, name text, number integer, bytes bytea, PRIMARY KEY (name, number)); ${uncompressed}`,
    );
  }

  private async *chunksOf(name: string): AsyncGenerator<Uint8Array> {
    const isThere = await this.exists();
    for (let number = 0; ; number++) {
      const [chunk] = isThere
        ? await this.dataset.select<{ bytes: Uint8Array }>(
            `SELECT bytes FROM ${this.table} WHERE name = $1 AND number = $2`,
            [name, number],
          )
        : [];
      if (!chunk)
        throw new PipelineError(
          'PACKAGE_UNUSABLE',
          `A file that this load staged in ${this.table} is gone. Run again, to extract its rows anew.`,
        );
      if (chunk.bytes.length === 0) return;
      yield chunk.bytes;
    }
  }
}
