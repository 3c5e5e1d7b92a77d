import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { cached, fromNpm, run } from '../support/install.mjs';
import { freePort, launch } from '../support/launch.mjs';

const TOOLS = 'firebase-tools@15.38.1';
const BUCKET = 'millrace';
const SUBJECT_TOKEN = 'gcs-test-secret';

/** The storage emulator needs only these of the several hundred packages that its tool depends on. */
export function install() {
  const libraries = fromNpm('gcs-libraries', ['express@4', 'body-parser@1', 'fs-extra@10', 'lodash@4']);
  const tools = cached('gcs', TOOLS, (folder) => {
    run('mkdir', [folder]);
    const tarball = run('npm', ['pack', '--silent', TOOLS], { cwd: folder }).trim();
    run('tar', ['-xzf', tarball, 'package/lib'], { cwd: folder });
  });
  return { libraries: join(libraries, 'node_modules'), lib: join(tools, 'package/lib') };
}

export async function start(folder) {
  const [{ libraries, lib }, port] = [install(), await freePort()];
  const endpoint = `http://127.0.0.1:${port}`;
  const program = fileURLToPath(new URL('../storage/gcs-emulator.cjs', import.meta.url));
  const isReady = async () => (await fetch(`${endpoint}/storage/v1/b/${BUCKET}/o`)).ok;
  await launch(folder, process.execPath, [program, lib, String(port), BUCKET, SUBJECT_TOKEN], {
    env: { NODE_PATH: libraries },
    isReady,
  });
  // The one kind of Google key that names its own token server, so that signing in stays on this machine.
  const keyFor = (name, token) => {
    writeFileSync(join(folder, name), token);
    const source = {
      credential_source: { file: join(folder, name) },
      subject_token_type: 'urn:ietf:params:oauth:token-type:jwt',
    };
    return JSON.stringify({
      type: 'external_account',
      audience: 'millrace',
      token_url: `${endpoint}/token`,
      ...source,
    });
  };
  return {
    port,
    bucket: BUCKET,
    credentials: { endpoint, projectId: 'millrace', key: keyFor('right', SUBJECT_TOKEN) },
    wrongKey: keyFor('wrong', 'not-the-secret'),
  };
}
