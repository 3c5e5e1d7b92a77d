import { PipelineError, type FileStaging } from '@millrace/connector';
import { randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import type { PostgresDataset } from './dataset.js';

export const STAGING_PREFIX = '_mr_staging_';
const CHUNK_BYTES = 2 ** 20;

/** Keeps files until their load commits, in chunks. Each pipeline has its own table, which exists only while in use. */
export class PostgresStaging implements FileStaging {
  private readonly table: string;

  constructor(
    private readonly dataset: PostgresDataset,
    runKey: string,
  ) {
    this.table = dataset.table(STAGING_PREFIX + runKey);
  }

  async put(loadId: string, path: string, signal: AbortSignal): Promise<string> {
    const { dataset, table } = this;
    const name = randomUUID();
    let number = 0;
    const addChunk = (bytes: Buffer): Promise<void> =>
      dataset.run(`INSERT INTO ${table} VALUES ($1, $2, $3, $4)`, [loadId, name, number++, bytes]);
    if (!(await this.exists())) await dataset.transaction(() => this.create(), signal);
    await dataset.transaction(async () => {
      for await (const bytes of createReadStream(path, { highWaterMark: CHUNK_BYTES })) await addChunk(bytes as Buffer);
      // An empty chunk marks the end, so that a missing file never reads as an empty one.
      await addChunk(Buffer.alloc(0));
    }, signal);
    return name;
  }

  get(name: string, path: string, signal: AbortSignal): Promise<void> {
    return pipeline(this.readChunks(name), createWriteStream(path), { signal });
  }

  clear(keep: readonly string[]): Promise<void> {
    return this.keepOnly('load_id IN (SELECT json_array_elements_text($1))', JSON.stringify(keep));
  }

  remove(loadId: string): Promise<void> {
    return this.keepOnly('load_id <> $1', loadId);
  }

  /** Deletes the chunks that do not meet the condition, and drops the table if none does. */
  private async keepOnly(condition: string, parameter: string): Promise<void> {
    const { dataset, table } = this;
    if (!(await this.exists())) return;
    const kept = await dataset.select(`SELECT 1 FROM ${table} WHERE ${condition} LIMIT 1`, [parameter]);
    if (kept.length === 0) await dataset.run(`DROP TABLE ${table}`);
    else await dataset.run(`DELETE FROM ${table} WHERE NOT (${condition})`, [parameter]);
  }

  private async exists(): Promise<boolean> {
    const found = await this.dataset.select('SELECT 1 WHERE to_regclass($1) IS NOT NULL', [this.table]);
    return found.length > 0;
  }

  private async create(): Promise<void> {
    const { dataset, table } = this;
    await dataset.lockDataset();
    await dataset.create();
    // EXTERNAL storage skips compression, since the files are compressed already.
    await dataset.run(
      `CREATE TABLE ${table} (load_id text, name text, number integer, bytes bytea, PRIMARY KEY (name, number));
       ALTER TABLE ${table} ALTER bytes SET STORAGE EXTERNAL`,
    );
  }

  private async *readChunks(name: string): AsyncGenerator<Uint8Array> {
    if (!(await this.exists())) throw this.missingFileError();
    const sql = `SELECT bytes FROM ${this.table} WHERE name = $1 AND number = $2`;
    for (let number = 0; ; number++) {
      const [chunk] = await this.dataset.select<{ bytes: Uint8Array }>(sql, [name, number]);
      if (!chunk) throw this.missingFileError();
      if (chunk.bytes.length === 0) return;
      yield chunk.bytes;
    }
  }

  private missingFileError(): PipelineError {
    return new PipelineError(
      'PACKAGE_UNUSABLE',
      `A file that this load staged in ${this.table} is gone. Run again, to extract its rows anew.`,
    );
  }
}
