import { join } from 'node:path';
import { fromConda, run } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

export const install = () => fromConda('temporal', ['temporalio-cli']);

export async function start(folder) {
  const [program, port, env] = [join(install(), 'temporal'), await freePort(), { HOME: folder }];
  const address = `127.0.0.1:${port}`;
  const isReady = () => run(program, ['workflow', 'count', '--address', address], { env }).includes('Total');
  await launch(
    folder,
    program,
    ['server', 'start-dev', '--ip', '127.0.0.1', '--port', String(port), '--headless', '--log-level', 'error'],
    { env, isReady },
  );
  return { address };
}
