import { execFile } from 'node:child_process';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const SCRIPT = `
  const { bundleWorkflowCode, DefaultLogger } = require(process.argv[1]);
  bundleWorkflowCode({ workflowsPath: process.argv[2], logger: new DefaultLogger('ERROR') })
    .then(({ code }) => process.stdout.write(code));`;

/**
 * A bundle suits only the version of the SDK that made it, so each worker makes its own. That takes webpack, which in
 * the worker's own process would keep 70 MiB for good, and load slowly through tsx.
 */
export async function bundleWorkflows(workflows: URL): Promise<{ code: string }> {
  const sdk = createRequire(import.meta.url).resolve('@temporalio/worker');
  const options = { env: { ...process.env, NODE_OPTIONS: '' }, maxBuffer: Infinity };
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ['--eval', SCRIPT, sdk, fileURLToPath(workflows)],
    options,
  );
  return { code: stdout };
}
