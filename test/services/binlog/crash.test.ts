// This test has a server of its own, since it kills it.
import { sqlDatabase } from 'millrace';
import mysql from 'mysql2/promise';
import { chmodSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { memoryProject, tempFolder } from '../../support/project.js';
import { start } from '../servers/mariadb-binlog.mjs';
import { relaunch, stopLaunched } from '../support/launch.mjs';
import { ROWS, SMALL } from './support.js';

test('a restart has the tables read again only after a crash of a server that may lose commits', async () => {
  const folder = tempFolder();
  chmodSync(folder, 0o755);
  const { url, serverLog } = await start(folder);
  onTestFinished(stopLaunched);
  const run = async (sql: string) => {
    const client = await mysql.createConnection({ uri: url, multipleStatements: true });
    await client.query(sql).finally(() => client.end());
  };
  const { pipe } = memoryProject();
  const load = () => pipe.run(sqlDatabase({ url: `${url}/shop`, changes: true }));
  await run(`CREATE DATABASE shop; USE shop; ${SMALL}`);
  await load();
  await relaunch(serverLog, 'SIGKILL');
  expect((await load()).tables).toEqual({});
  await relaunch(serverLog, 'SIGTERM');
  await run('SET GLOBAL sync_binlog = 0; FLUSH BINARY LOGS');
  expect((await load()).tables).toEqual({});

  // This stands for a commit that reached the table, and not the log. The server then starts with safe settings.
  await run('SET sql_log_bin = 0; DELETE FROM shop.t WHERE id > 1');
  await relaunch(serverLog, 'SIGKILL');
  expect(JSON.stringify((await load()).warnings)).toMatch(/has crashed.*sync_binlog/);
  expect(await pipe.query(ROWS)).toEqual([{ id: 1, v: 'a' }]);
  expect((await load()).tables).toEqual({});
});
