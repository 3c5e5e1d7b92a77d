// Loads wide rows into Iceberg, and has pyiceberg count them.
import { execFileSync } from 'node:child_process';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { script } from '../measure.mjs';
import { inTemporaryFolder, watchScript } from './watch.mjs';

const DATASET = 'bench';
/** It reads the files, and does not take the manifests' word. */
const COUNT_ROWS =
  "return sum(batch.num_rows for batch in load('wide').scan(selected_fields=('id',)).to_arrow_batch_reader())";

function countWithPyiceberg() {
  const args = [script('../test/services/iceberg/bridge.py'), JSON.stringify(server('seaweedfs'))];
  const input = `${JSON.stringify({ dataset: DATASET, code: COUNT_ROWS })}\n`;
  const { result, error } = JSON.parse(execFileSync(server('pyiceberg').python, args, { input, encoding: 'utf8' }));
  if (error) throw new Error(error);
  return result;
}

export async function loadIceberg(rows, settings) {
  const { stop } = await startServers(['seaweedfs', 'pyiceberg']);
  try {
    const args = [String(rows), JSON.stringify({ name: 'bench', dataset: DATASET, workDir: 'work', ...settings })];
    const result = await inTemporaryFolder((folder) => watchScript('iceberg/load.mjs', args, folder));
    if (result.errors) throw new Error(`The load failed:\n${result.errors}`);
    return { ...result, counted: countWithPyiceberg() };
  } finally {
    await stop();
  }
}
