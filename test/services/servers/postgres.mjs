import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromDebian, run } from '../support/install.mjs';
import { freePort, launch, unprivileged } from '../support/launch.mjs';

const VERSIONS = '/usr/lib/postgresql';
const PASSWORD = 'pg-test-password';

const programs = () =>
  (existsSync(VERSIONS) ? readdirSync(VERSIONS) : [])
    .map((version) => join(VERSIONS, version, 'bin'))
    .findLast((bin) => existsSync(join(bin, 'initdb')));

export const install = () => fromDebian(['postgresql'], programs);

export async function start(folder) {
  const [bin, port, user, data] = [programs(), await freePort(), unprivileged(folder), join(folder, 'data')];
  writeFileSync(join(folder, 'password'), PASSWORD);
  run(
    join(bin, 'initdb'),
    [
      '-D',
      data,
      '-U',
      'millrace',
      '-A',
      'scram-sha-256',
      '--pwfile',
      'password',
      '-E',
      'UTF8',
      '--no-locale',
      '--no-sync',
    ],
    user,
  );
  const isReady = () => run(join(bin, 'pg_isready'), ['-h', '127.0.0.1', '-p', String(port)]).includes('accepting');
  const { logFile } = await launch(
    folder,
    join(bin, 'postgres'),
    ['-D', data, '-h', '127.0.0.1', '-p', String(port), '-k', '', '-c', 'fsync=off'],
    { ...user, isReady },
  );
  return {
    url: `postgres://millrace:${PASSWORD}@127.0.0.1:${port}/postgres`,
    password: PASSWORD,
    port,
    logFile,
    psql: join(bin, 'psql'),
  };
}
