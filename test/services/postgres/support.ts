import { pipeline, postgres } from 'millrace';
import { randomUUID } from 'node:crypto';
import pg from 'pg';
import { onTestFinished } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';

export const { url, port } = server('postgres');

export const newName = () => `t${randomUUID().slice(0, 8)}`;

/** A session of the test's own, as a user's other program would have. */
export async function session(at: string = url) {
  const client = new pg.Client(at);
  await client.connect();
  onTestFinished(() => client.end());
  return async (sql: string) => [await client.query(sql)].flat().at(-1)!.rows;
}

/** A new dataset, and pipelines into it. */
export function dataset() {
  const name = newName();
  const workDir = tempFolder();
  const open = (more = {}) =>
    pipeline({ name: 'test', dataset: name, destination: postgres(url), workDir, progress: false, ...more });
  return { name, workDir, open, pipe: open() };
}

export const range = (count: number) => Array.from({ length: count }, (_, id) => ({ id }));
