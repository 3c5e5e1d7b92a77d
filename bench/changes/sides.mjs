// Makes a backlog, and drains it from the same place any number of times.
import { DuckDBInstance } from '@duckdb/node-api';
import { cpSync, mkdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { script } from '../measure.mjs';
import { startWatched } from './watched.mjs';

const selectRow = async (client, text) => (await client.query({ text, rowMode: 'array' })).rows[0];

const load = (url, folder, nodeOptions = []) =>
  startWatched(process.execPath, [...nodeOptions, script('changes/load.mjs'), url], folder).ended;

const selectSums = (tables, schema) =>
  Object.entries(tables).map(([table, sums]) => `SELECT concat_ws(' ', count(*), ${sums}) FROM ${schema}.${table}`);

/** Loads the snapshot, keeps a copy of the slot at that place, and makes the changes. */
export async function makeBacklog(client, { url, psql }, shape, changes, root) {
  await client.query(shape.create);
  await client.query('ANALYZE');
  mkdirSync(join(root, 'snapshot'));
  await load(url, join(root, 'snapshot'));
  await client.query(`SELECT pg_copy_logical_replication_slot('bench', 'start')`);
  await client.query('SET synchronous_commit = off');
  await client.query(shape.change(changes));
  await client.query('SET synchronous_commit = on');
  // The transaction's end is a place that pg_recvlogical can stop at.
  const [end, publication] = await selectRow(
    client,
    `SELECT pg_logical_emit_message(true, 'end', ''), pubname FROM pg_publication`,
  );
  // This leaves autovacuum and the checkpointer nothing to do during the timed runs.
  await client.query('VACUUM ANALYZE');
  await client.query('CHECKPOINT');
  const sums = [];
  for (const sql of selectSums(shape.tables, 'public')) sums.push(...(await selectRow(client, sql)));
  return { url, programs: dirname(psql), end, publication, tables: shape.tables, sums, root };
}

async function rewindSlot(client) {
  const isActive = async () => (await selectRow(client, 'SELECT bool_or(active) FROM pg_replication_slots'))[0];
  while (await isActive()) await client.query('SELECT pg_sleep(0.05)');
  await client.query(`SELECT pg_drop_replication_slot('bench')`);
  await client.query(`SELECT pg_copy_logical_replication_slot('start', 'bench')`);
}

async function checkSums({ tables, sums }, file) {
  const instance = await DuckDBInstance.create(file);
  const connection = await instance.connect();
  for (const [index, sql] of selectSums(tables, 'copy').entries()) {
    const [[found]] = (await connection.runAndReadAll(sql)).getRows();
    if (found !== sums[index])
      throw new Error(`The sums differ.\n  source: ${sums[index]}\n  DuckDB: ${String(found)}`);
  }
  connection.closeSync();
  instance.closeSync();
}

export async function drainToNowhere(client, { url, programs, end, publication, root }) {
  await rewindSlot(client);
  const plugin = ['-o', 'proto_version=1', '-o', `publication_names=${publication}`];
  const args = ['-d', `${url}?sslmode=disable`, '-S', 'bench', '--start', '--no-loop', '-E', end, '-F', '0', ...plugin];
  return startWatched(join(programs, 'pg_recvlogical'), [...args, '-f', '/dev/null'], root).ended;
}

export async function drainToDuckDb(client, backlog, nodeOptions) {
  await rewindSlot(client);
  const folder = join(backlog.root, 'run');
  rmSync(folder, { recursive: true, force: true });
  cpSync(join(backlog.root, 'snapshot'), folder, { recursive: true });
  const usage = await load(`${backlog.url}?sslmode=disable`, folder, nodeOptions);
  await checkSums(backlog, join(folder, 'out.duckdb'));
  return usage;
}
