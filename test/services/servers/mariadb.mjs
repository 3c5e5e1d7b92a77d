import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromDebian, run } from '../support/install.mjs';
import { freePort, launch, unprivileged } from '../support/launch.mjs';

const SERVER = '/usr/sbin/mariadbd';
const PASSWORD = 'maria-test-password';
const LIGHT = [
  '--innodb-log-file-size=16M',
  '--innodb-buffer-pool-size=32M',
  '--innodb-flush-log-at-trx-commit=0',
  '--innodb-flush-method=nosync',
  '--debug-no-sync',
];

// The core packages set up no service of their own.
export const install = () =>
  fromDebian(
    ['mariadb-server-core', 'mariadb-client-core'],
    () => existsSync(SERVER) && existsSync('/usr/bin/mariadb'),
  );

export const start = (folder) => startWith([], folder);

export async function startWith(settings, folder) {
  const [port, user] = [await freePort(), unprivileged(folder)];
  const common = ['--no-defaults', `--datadir=${join(folder, 'data')}`, ...LIGHT];
  const [logFile, setUp] = [join(folder, 'statements.log'), join(folder, 'set-up.sql')];
  run('mariadb-install-db', [...common, '--skip-test-db', '--skip-name-resolve'], user);
  writeFileSync(
    setUp,
    `CREATE USER IF NOT EXISTS millrace@'127.0.0.1' IDENTIFIED BY '${PASSWORD}';\nGRANT ALL ON *.* TO millrace@'127.0.0.1' WITH GRANT OPTION;\n`,
  );
  const client = ['--no-defaults', '-h', '127.0.0.1', '-P', String(port), '-u', 'millrace', `-p${PASSWORD}`];
  const isReady = () => run('mariadb', [...client, '-e', 'SELECT 42']).includes('42');
  const address = [
    '--bind-address=127.0.0.1',
    `--port=${port}`,
    `--socket=${join(folder, 'socket')}`,
    '--skip-name-resolve',
  ];
  // Not UTC, so that a test would notice a reader that leans on the server's zone.
  const launched = await launch(
    folder,
    SERVER,
    [
      ...common,
      ...address,
      '--default-time-zone=+09:00',
      `--init-file=${setUp}`,
      '--general-log',
      `--general-log-file=${logFile}`,
      ...settings,
    ],
    { ...user, isReady, env: { ...process.env, TZ: 'JST-9' } },
  );
  return {
    url: `mysql://millrace:${PASSWORD}@127.0.0.1:${port}`,
    password: PASSWORD,
    port,
    logFile,
    serverLog: launched.logFile,
  };
}
