import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromConda, run } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

const PASSWORD = 'mysql-test-password';
const LIGHT = [
  '--innodb-redo-log-capacity=16M',
  '--innodb-buffer-pool-size=32M',
  '--innodb-flush-log-at-trx-commit=0',
  '--innodb-flush-method=nosync',
  '--innodb-doublewrite=OFF',
  '--sync-binlog=0',
];

export const install = () => fromConda('mysql', ['mysql-server=9']);

export const start = (folder) => startWith(['--skip-log-bin'], folder);

/** Sign-in and TLS are as MySQL ships them: `caching_sha2_password`, and a certificate that it signs itself. */
export async function startWith(settings, folder) {
  const [program, port] = [join(install(), 'mysqld'), await freePort()];
  const asRoot = process.getuid() === 0 ? ['--user=root'] : [];
  const common = ['--no-defaults', `--datadir=${join(folder, 'data')}`, ...asRoot, ...LIGHT];
  const [logFile, setUp] = [join(folder, 'statements.log'), join(folder, 'set-up.sql')];
  run(program, [...common, '--initialize-insecure']);
  writeFileSync(
    setUp,
    `CREATE USER IF NOT EXISTS millrace@'127.0.0.1' IDENTIFIED BY '${PASSWORD}';\nGRANT ALL ON *.* TO millrace@'127.0.0.1' WITH GRANT OPTION;\n`,
  );
  const url = `mysql://millrace:${PASSWORD}@127.0.0.1:${port}`;
  const { createConnection } = await import('mysql2/promise');
  const isReady = async () => {
    await (await createConnection({ uri: url, ssl: { rejectUnauthorized: false } })).end();
    return true;
  };
  const address = [
    '--bind-address=127.0.0.1',
    `--port=${port}`,
    `--socket=${join(folder, 'socket')}`,
    '--skip-name-resolve',
    '--mysqlx=OFF',
  ];
  const logging = ['--general-log', `--general-log-file=${logFile}`];
  // Not UTC, so that a test would notice a reader that leans on the server's zone.
  const zone = '--default-time-zone=+09:00';
  const launched = await launch(
    folder,
    program,
    [...common, ...address, ...logging, zone, `--init-file=${setUp}`, ...settings],
    {
      isReady,
      env: { ...process.env, TZ: 'JST-9' },
    },
  );
  return {
    url,
    password: PASSWORD,
    port,
    logFile,
    serverLog: launched.logFile,
    caFile: join(folder, 'data', 'ca.pem'),
  };
}
