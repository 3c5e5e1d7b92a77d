import { execFileSync } from 'node:child_process';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { server } from '../../services/support/servers.mjs';

export const name = 'postgres';
export const servers = ['postgres'];

export const destination = (millrace) => millrace.postgres(server('postgres').url);

/** Gives the lines of pg_dump's SQL, without its comments and its commands for psql. */
export function save({ dataset }) {
  const { psql, url } = server('postgres');
  const options = ['--inserts', '--no-owner', '--schema', dataset, url];
  const dump = execFileSync(join(dirname(psql), 'pg_dump'), options, { encoding: 'utf8' });
  return dump.split('\n').filter((line) => line !== '' && !/^(--|\\)/.test(line));
}

export async function restore(_place, lines) {
  const client = new pg.Client(server('postgres').url);
  await client.connect();
  await client.query(lines.join('\n')).finally(() => client.end());
}
