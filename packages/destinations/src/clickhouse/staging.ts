import { PipelineError } from '@millrace/core';
import { createReadStream, createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { StagedFiles } from '@millrace/connector';
import { pipelineKey } from '@millrace/connector/stepwise/records';
import type { ClickHouseDatabase } from './database.js';
import { FILES_PREFIX, newToken } from './names.js';
import { textSql } from './sql.js';

const CHUNK_BYTES = 2 ** 20;
/** A granule holds few chunks, so that the server reads a file in little memory. */
const DEFINITION = `(file String, position UInt32, bytes String CODEC(NONE))
  ENGINE = MergeTree ORDER BY (file, position) SETTINGS index_granularity = 8`;

/** Each chunk is a row of RowBinary: its position as a UInt32, its length as LEB128 in three bytes, and its bytes. */
async function* encodeChunks(path: string): AsyncGenerator<Uint8Array> {
  let position = 0;
  for await (const chunk of createReadStream(path, { highWaterMark: CHUNK_BYTES }) as AsyncIterable<Buffer>) {
    const head = Buffer.from([0, 0, 0, 0, chunk.length | 0x80, (chunk.length >> 7) | 0x80, chunk.length >> 14]);
    head.writeUInt32LE(position++);
    yield* [head, chunk];
  }
}

/** A load's files, in chunks, in a table of that load's own. */
export class TableStaging implements StagedFiles {
  private readonly prefix: string;

  constructor(
    private readonly database: ClickHouseDatabase,
    pipelineName: string,
  ) {
    this.prefix = `${FILES_PREFIX}${pipelineKey(pipelineName)}_`;
  }

  async put(loadId: string, path: string, signal: AbortSignal): Promise<string> {
    const { database } = this;
    const table = this.prefix + loadId;
    // Each try has a name of its own, so that what a failed one left is never read.
    const file = newToken();
    await database.create();
    await database.server.run(`CREATE TABLE IF NOT EXISTS ${database.table(table)} ${DEFINITION}`, { signal });
    const rows = `SELECT '${file}', position, bytes FROM input('position UInt32, bytes String')`;
    await database.server.insert(`${database.table(table)} ${rows} FORMAT RowBinary`, encodeChunks(path), signal);
    const { size } = await stat(path);
    return `${table}/${file}/${size}`;
  }

  async get(name: string, path: string, signal: AbortSignal): Promise<void> {
    const { database } = this;
    const [table, file, size] = name.split('/') as [string, string, string];
    const sql = `SELECT bytes FROM ${database.table(table)} WHERE file = ${textSql(file)}
      ORDER BY position FORMAT RawBLOB`;
    await pipeline(database.server.send(sql, { signal }), createWriteStream(path));
    if ((await stat(path)).size !== Number(size))
      throw new PipelineError(
        'PACKAGE_UNUSABLE',
        `A file that was staged in "${table}" is no longer whole. Run again to extract its rows anew.`,
      );
  }

  async loads(): Promise<string[]> {
    return (await this.database.list(this.prefix)).map(({ name }) => name.slice(this.prefix.length));
  }

  remove(loadId: string): Promise<void> {
    return this.database.drop([{ name: this.prefix + loadId }]);
  }
}
