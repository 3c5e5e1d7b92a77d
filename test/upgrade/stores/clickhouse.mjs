import { server } from '../../services/support/servers.mjs';

export const name = 'clickhouse';
export const servers = ['clickhouse'];

export const destination = (millrace) => millrace.clickhouse(server('clickhouse'));

/** The test server's defaults are odd on purpose, so these are stated. */
const SETTINGS = new URLSearchParams({
  async_insert: '0',
  apply_deleted_mask: '1',
  data_type_default_nullable: '0',
  session_timezone: 'UTC',
  date_time_output_format: 'simple',
  // An unfinished intent tells tables apart by their UUIDs.
  show_table_uuid_in_table_create_query_if_not_nil: '1',
  enable_time_time64_type: '1',
});

async function send(sql) {
  const { url, username, password } = server('clickhouse');
  const headers = { 'X-ClickHouse-User': username, 'X-ClickHouse-Key': password };
  const response = await fetch(`${url}/?${SETTINGS.toString()}`, { method: 'POST', headers, body: sql });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

const linesOf = (text) => text.split('\n').filter((line) => line !== '');

export async function save({ dataset }) {
  const statements = [`CREATE DATABASE ${dataset}`];
  for (const table of linesOf(await send(`SHOW TABLES FROM ${dataset}`))) {
    const fullName = `${dataset}.\`${table}\``;
    const create = await send(`SHOW CREATE TABLE ${fullName} FORMAT TSVRaw`);
    statements.push(create.trim().replaceAll(/\n\s*/g, ' '));
    const rows = await send(`SELECT * FROM ${fullName} FORMAT Values`);
    if (rows.trim() !== '') statements.push(`INSERT INTO ${fullName} VALUES ${rows}`);
  }
  return statements;
}

export async function restore(_place, statements) {
  for (const sql of statements) await send(sql);
}

/** The release sends its statements through the client in its own node_modules, which `load` finds. */
export function interruptCommit(_place, load) {
  const shared = Object.getPrototypeOf(load('@clickhouse/client').ClickHouseClient.prototype);
  const exec = Reflect.get(shared, 'exec');
  let changedTables = 0;
  shared.exec = function (request) {
    const changesTable = /^(EXCHANGE|ALTER TABLE \S+`events\w*` ATTACH)/.test(request.query);
    if (changesTable && ++changedTables > 1) return Promise.reject(new Error('Interrupted between two tables.'));
    return exec.call(this, request);
  };
  return () => void (shared.exec = exec);
}
